"""Finding runs by their words, on both databases, with and without a key."""

import contextlib
import unicodedata

import pytest
import sqlalchemy as sa

from outlast import Agent, InvalidInput, Store
from outlast.core.log import entries as e
from outlast.core.protocol.inputs import RunInput
from outlast.store import RunFilter, bloom, queries, search
from outlast.toolkit import ask_user
from support import MODEL, call, next_request, say
from support.records import end, start

TASKS = {
    "refund": "Refund the duplicate invoice",
    "emile": unicodedata.normalize("NFD", "Write to Émile in der Straße"),
    "east": "请退还重复的发票。請求書をｷｬﾝｾﾙしてください",
    "caps": "ΟΔΟΣ İSTANBUL Счёт",
    "marks": """100% of user_id "quoted" it's back\\slash""",
    "long": "filler " * 5000 + "needle",
}
FOUND = {
    "refund invoice": ["refund"],
    "  INVOICE\u3000refund ": ["refund"],
    "refund émile": [],
    "émile STRASSE": ["emile"],
    unicodedata.normalize("NFD", "ÉMILE"): ["emile"],
    "发票 退还": ["east"],
    "キャンセル 請求書": ["east"],
    "οδος istanbul СЧЁТ": ["caps"],
    "%": ["marks"],
    "_": ["marks"],
    """"quoted" it's k\\s""": ["marks"],
    "d%e": [],
    "needle": ["long"],
    "LONG filler": ["long"],
    "tomorrow duplicate": ["refund"],
}


@pytest.fixture(params=[(), ("a key of sixteen characters",)], ids=["plain", "encrypted"])
def keys(request):
    return request.param


@pytest.fixture
def store(store_url, keys):
    with contextlib.closing(Store(store_url, keys=keys)) as store:
        yield store


async def found(store, text, limit=100, **more):
    return [info.run_id for info in await store.runs(RunFilter(search=text, **more), limit=limit)]


async def stored_words(store):
    query = sa.text("SELECT text FROM outlast_words")
    return " ".join(await store.database.read(lambda connection: connection.scalars(query).all()))


async def test_all_words_are_found_in_any_order_case_and_script(store, keys, monkeypatch):
    monkeypatch.setattr(queries, "_PAGE", 1)
    for run_id, task in TASKS.items():
        await start(store, run_id, task, tenant=run_id)
    await store.journal.transact("refund", lambda tx: tx.append(e.Steered(text="Do it Tomorrow")))

    assert {text: await found(store, text) for text in FOUND} == FOUND
    assert await found(store, "e", limit=2) == ["long", "marks"]
    assert await found(store, "e", limit=3) == (await found(store, "e", limit=None))[:3]
    assert await found(store, "e", labels={"tenant": "emile"}) == ["emile"]
    assert len(await found(store, "  ")) == len(TASKS)
    assert ("duplicate" in (stored := await stored_words(store))) is not bool(keys)
    assert len(stored) < 1000
    with pytest.raises(InvalidInput, match="200 different words"):
        await found(store, " ".join(map(str, range(201))))


async def test_few_encrypted_words_are_read_whichever_key_they_were_written_under(store_url, monkeypatch):
    old, new = "the old key of this store", "the new key of this store"
    monkeypatch.setattr(bloom, "MAX_FILTERED", 100)
    with contextlib.ExitStack() as stack:
        stores = {}
        for name, keys in {"plain": [], "old": [old], "both": [new, old], "new": [new]}.items():
            stores[name] = store = stack.enter_context(contextlib.closing(Store(store_url, keys=keys)))
            await start(store, f"{name}-1", "Refund the duplicate invoice")
            await start(store, f"{name}-2", "请退还重复的发票")
        await start(store, "long", " ".join(map(str, range(100))))

        async def read(store, term):
            return set(await store.database.read(lambda c: c.scalars(search.candidates(c, [term])).all()))

        first, second = ({f"{name}-{n}" for name in stores} for n in (1, 2))
        # A filter passes so long a word by chance less than once in a million times.
        assert await read(store, "no-message-has-this") == {"long"}
        assert await read(store, "uplicat") >= first
        assert await read(store, "票") >= second
        assert await read(stores["both"], "no-message-has-this") == {"long", "new-1", "new-2"}


async def test_an_answer_is_found_like_any_message_and_in_a_fork(serve, model_server):
    model_server.script(call("ask_user", question="Which order?"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[ask_user()]))
    run = await runs.start("a", "Refund it.")
    await (await next_request(run)).answer("The one for Zanzibar.")
    await run.result()
    await (fork := await runs.fork(run.id, "Again.")).result()

    assert await found(runs.store, "zanzibar refund") == [fork.id, run.id]


def test_equal_texts_have_unrelated_filters():
    first, second = (bloom.build(b"key", "refund the duplicate invoice")[1] for _ in range(2))
    assert first != second


async def test_a_runs_words_are_those_of_its_record_and_go_with_it(store, monkeypatch):
    monkeypatch.setattr(search, "MAX_INDEXED", 1000)
    await store.enqueue("r", RunInput(agent="a", task="Charge card 4242"), "q")
    assert await found(store, "4242") == ["r"]

    await start(store, "r", " ".join(["first", *(f"word{n}" for n in range(5000)), "last"]))
    assert (await found(store, "4242"), await found(store, "last first")) == ([], ["r"])
    assert len(await stored_words(store)) < 1500

    await end(store, "r")
    assert (await found(store, None, ok=False), await found(store, None, ok=True)) == (["r"], [])
    await store.prune(["r"], older_than="0h0m")
    assert await stored_words(store) == ""
