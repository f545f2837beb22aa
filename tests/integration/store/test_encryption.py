"""The store's key."""

import base64

import pytest
import sqlalchemy as sa

from outlast import Agent, InvalidInput, Store, tool
from outlast.store import RunFilter, StoreKeyError, schema
from support import MODEL, call, next_request, records, say, turns

OLD, NEW = "old-key-0123456789", "new-key-0123456789"


@pytest.fixture
def keyed(store_url):
    opened = []
    yield lambda *keys: opened.append(Store(store_url, keys=keys)) or opened[-1]
    for store in opened:
        store.close()


def raw(store):
    with store.database.connect() as connection:
        rows = [connection.exec_driver_sql(f"SELECT * FROM {name}").all() for name in schema.metadata.tables]
    return repr(
        [[bytes(v) if isinstance(v, memoryview) else v for v in row] for each in rows for row in each]
    )


async def test_no_content_is_stored_in_the_clear_and_all_still_works(serve, model_server, keyed):
    @tool
    async def pay(memo: str) -> str:
        return "SECRET result " * 5000

    model_server.respond = turns(call("pay", memo="SECRET argument"), say("SECRET answer"))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]), store=keyed(OLD))
    run = await runs.start("a", "SECRET Task " * 8000, context={"user": "SECRET context"})
    await (await next_request(run)).approve(reason="SECRET reason")
    assert (await run.result()).text == "SECRET answer"
    fork = await runs.fork(run.id, "Again.", turn=1)
    await fork.result()

    assert "SECRET" not in raw(runs.store)
    assert len((await fork.tool_calls())[0].result) == 70_000
    assert [(await runs.store.verify(each)).ok for each in (await run.receipt(), fork.id)] == [True, True]
    assert [info.run_id for info in await runs.list(search="secret task", limit=1)] == [fork.id]
    assert await runs.list(search="nothing like it") == []


async def test_keys_rotate_and_a_missing_wrong_or_retired_one_is_a_clear_error(keyed):
    await records.start(keyed(), "plain", "\x02Before any key.")
    await records.start(keyed(OLD), "first", "One.")
    await records.start(both := keyed(NEW, OLD), "second", "Two.")
    await records.start(keyed(OLD), "straggler", "Three.")
    await records.start(keyed(NEW), "third", "Four.")
    await keyed(NEW, OLD).id()

    for store in (both, keyed(NEW)):
        found = await store.runs(RunFilter())
        assert [info.task for info in found] == ["Four.", "Three.", "Two.", "One.", "\x02Before any key."]
        assert all([(await store.verify(info.run_id)).ok for info in found])
    for keys, said in [((), "no key was given"), ((OLD,), "retired"), (("another-key-0123456789",), "wrong")]:
        with pytest.raises(StoreKeyError, match=said):
            await records.start(keyed(*keys), "refused")
    with pytest.raises(InvalidInput, match="at least 16"):
        keyed("short")


async def test_verify_finds_a_changed_ciphertext(keyed):
    await records.start(store := keyed(OLD), "r")
    with store.database.connect() as connection:
        stored = connection.exec_driver_sql("SELECT body FROM outlast_entries").scalar()
        changed = stored[0] + base64.b64encode(base64.b64decode(stored[1:])[:-1] + b"??").decode()
        connection.execute(sa.text("UPDATE outlast_entries SET body = :body"), {"body": changed})

    assert "Entry 1 was changed" in (await store.verify("r")).problem
