"""The store behind a real PgBouncer in transaction mode."""

import asyncio

import pytest

from outlast import Agent, InvalidInput, Store, tool
from support import MODEL, call, next_request, say, turns


@pytest.fixture
def database():
    return "pgbouncer"


async def test_stores_that_open_together_migrate_once(open_store):
    assert len(set(await asyncio.gather(*(open_store().id() for _ in range(4))))) == 1


async def test_runs_are_recorded_approved_and_read(serve, model_server):
    @tool
    async def pay() -> str:
        return "Paid."

    model_server.respond = turns(call("pay"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))

    async def play():
        run = await runs.start("a", "Pay.")
        await (await next_request(run)).approve()
        return (await run.result()).text, (await runs.store.verify(run.id)).ok

    assert await asyncio.gather(*(play() for _ in range(6))) == [("Done.", True)] * 6
    assert len(await runs.list(state="ended")) == 6


async def test_a_query_can_be_repeated_on_whichever_session_is_free(open_store):
    store = open_store()
    for _ in range(20):
        assert await store.stop_flags() == {}


async def test_options_that_the_pooler_refuses_get_advice(store_url):
    store = Store(f"{store_url}?options=-cwork_mem%3D8MB")
    with pytest.raises(InvalidInput, match="ALTER ROLE"):
        await store.ready()
