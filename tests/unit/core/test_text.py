import json

from hypothesis import given
from hypothesis import strategies as st

from outlast import InvalidInput
from outlast.base.text import head_and_tail, scrub
from outlast.core.replies.calls import call_key, read_arguments

any_text = st.text(st.characters(codec=None, exclude_categories=()))
values = st.recursive(
    st.none() | st.integers() | any_text, lambda inner: st.lists(inner, max_size=3), max_leaves=6
)


@given(any_text)
def test_scrubbed_text_can_be_encoded_and_is_then_left_alone(text):
    assert scrub(scrub(text)) == scrub(text).encode().decode()


@given(st.text(min_size=1), st.integers(3, 60))
def test_head_and_tail_keep_the_ends_within_the_limit(text, limit):
    kept = head_and_tail(text, limit, gap="")
    assert len(kept.encode()) <= limit + 2
    assert (kept == text) or len(text.encode()) > limit


@given(st.dictionaries(st.text(), values))
def test_spacing_and_key_order_do_not_make_another_call(arguments):
    reordered = dict(reversed(arguments.items()))
    assert call_key("t", json.dumps(arguments)) == call_key("t", json.dumps(reordered, indent=2))


@given(
    st.text() | st.sampled_from(['{"a": NaN}', '{"a": 1e999}', "[" * 10**5, '{"a": "\\ud800"}', "1" * 5000])
)
def test_arguments_are_storable_json_or_a_clear_error(text):
    try:
        arguments = read_arguments(text)
    except InvalidInput:
        return
    assert json.dumps(arguments, allow_nan=False, ensure_ascii=False).encode().startswith(b"{")


def test_arguments_that_were_encoded_twice_are_read_as_the_object():
    assert read_arguments('"{\\"items\\": [1, 2]}"') == {"items": [1, 2]}
