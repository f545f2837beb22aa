import json

from hypothesis import given, settings
from hypothesis import strategies as st

from outlast.core.replies.distinct import distinct
from outlast.models import Call, Reply


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("fg"), st.integers(0, 1)), max_size=8))
def test_each_different_call_remains_once_under_its_own_id(made):
    calls = tuple(Call(id=id_, name=name, arguments=json.dumps({"n": n})) for id_, name, n in made)
    reply = distinct(Reply(calls=calls))
    assert [(c.name, json.loads(c.arguments)["n"]) for c in reply.calls] == [
        m[1:] for m in dict.fromkeys(made)
    ]
    assert len({call.id for call in reply.calls}) == len(reply.calls)
    assert distinct(reply) is reply
