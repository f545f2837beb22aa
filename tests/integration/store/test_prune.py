"""Pruning, on both databases."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest
import sqlalchemy as sa

from outlast import Agent, InvalidInput, RunNotFound, tool
from outlast.core.log import entries as e
from outlast.core.protocol.inputs import RunInput
from outlast.store import RunFilter, prune, schema
from outlast.toolkit.context import ToolContext
from support import MODEL, call, next_request, say, turns
from support.records import end, start

LONG = "".join(f"line {n}\n" for n in range(9000))


@tool(read_only=True)
async def dump() -> str:
    return LONG


@tool
async def pay() -> str:
    return "Paid."


async def rows(store):
    """How many rows each table has, where it has any."""

    def count(connection):
        tables = set(schema.metadata.tables.values()) - {schema.identity, schema.agents}
        counts = {t.name: connection.scalar(sa.select(sa.func.count()).select_from(t)) for t in tables}
        return {name: number for name, number in counts.items() if number}

    return await store.database.read(count)


async def ended(store, *run_ids):
    for run_id in run_ids:
        await start(store, run_id)
        await end(store, run_id)


async def test_a_tree_stays_while_it_is_live_and_then_leaves_only_its_spend(serve, model_server):
    lead, work = (
        turns(call("helper", task="Work"), say("Done.")),
        turns(call("dump"), call("pay"), say("Ok.")),
    )
    model_server.respond = lambda request: (lead if "helper" in request.tool_names else work)(request)
    runs = await serve(Agent("a", model=MODEL, subagents=[Agent("helper", model=MODEL, tools=[dump, pay])]))
    store = runs.store
    run = await runs.start("a", "Lead", labels={"team": "x"}, budget={"tokens": 10**6})
    request = await next_request(run)
    assert "is live" in (await store.prune([run.id])).kept[run.id]
    await request.approve()
    assert (await run.result()).ok
    (child,), before = await store.runs(RunFilter(root=run.id)), await rows(store)
    assert {"outlast_shares", "outlast_trees", "outlast_parcels", "outlast_requests"} <= set(before)

    assert "sub-agent" in (await store.prune([child.run_id])).kept[child.run_id]
    assert (await store.prune([run.id], dry_run=True)).removed == [run.id]
    assert await rows(store) == before
    assert (await store.prune(older_than=timedelta(0))).removed == [run.id]
    assert await rows(store) == {"outlast_ledger": before["outlast_ledger"], "outlast_tombstones": 2}


async def test_a_fork_copies_no_long_result_from_after_its_turn(serve, model_server):
    @tool(read_only=True)
    async def look(word: str) -> str:
        return word * 100_000

    model_server.script(call("look", word="early"), call("look", word="late"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[look]))
    await (source := await runs.start("a", "Go.")).result()
    await (fork := await runs.fork(source.id, "Stop.", turn=1)).result()

    copied = schema.blobs.select().filter_by(run_id=fork.id)
    kept = await runs.store.database.read(lambda c: c.execute(copied).all())
    assert [each.data[:5] for each in kept if len(each.data) > 100_000] == [b"early"]
    assert (await runs.store.verify(fork.id)).ok


async def test_a_fork_keeps_its_source_until_it_has_begun_and_then_needs_nothing_of_it(serve, model_server):
    @tool(read_only=True)
    async def recall(ctx: ToolContext, result: int) -> bool:
        return (await ctx.recall(result)).text == LONG

    agent = Agent("a", model=MODEL, tools=[dump, recall])
    model_server.respond = turns(call("dump"), say("Done."))
    runs = await serve(agent)
    source = await runs.start("a", "Go.")
    await source.result()
    (long,) = await runs.store.entries(source.id, kinds=["result"])

    await serve.stop()
    fork = await runs.fork(source.id, "Again.")
    assert fork.id in (await runs.store.prune([source.id])).kept[source.id]
    runs = await serve(agent)
    assert (await fork.result()).ok
    assert (await runs.store.prune([source.id])).removed == [source.id]

    model_server.script(call("recall", result=long.seq), say("Done."))
    await serve.stop()
    resumed = await runs.resume(fork.id, "Read it.")
    assert "resumed" in (await runs.store.prune(older_than=timedelta(0))).kept[fork.id]
    await serve(agent)
    assert (await resumed.result()).ok
    assert [made.result for made in await fork.tool_calls()] == [LONG, "true"]
    assert (await runs.store.verify(fork.id)).ok
    assert (await runs.store.prune([fork.id])).removed == [fork.id]


async def test_runs_are_chosen_by_id_and_age_in_batches(open_store, monkeypatch):
    store = open_store()
    monkeypatch.setattr(prune, "_BATCH_ENTRIES", 3)
    await ended(store, *"abcde")
    await start(store, "live")

    assert (await store.prune(older_than=timedelta.max)).removed == (await store.prune([])).removed == []
    assert "recently" in (await store.prune(["a"], older_than=timedelta(days=1))).kept["a"]
    pruned = await store.prune(["b", "b", "no\0", "\ud800", "live"])
    assert (pruned.removed, list(pruned.kept)) == (["b"], ["no\0", "\ufffd", "live"])
    assert (await store.prune(older_than=timedelta(0))).removed == list("acde")
    assert [info.run_id for info in await store.runs()] == ["live"]
    for wrong in ({}, {"older_than": timedelta(days=-1)}):
        with pytest.raises(InvalidInput):
            await store.prune(**wrong)
    with pytest.raises(RunNotFound):
        await store.hold("a", RunInput(resume=True))


async def test_a_run_that_is_resumed_while_it_is_being_pruned_stays(open_store):
    store, locked, go = open_store(), threading.Event(), threading.Event()
    await ended(store, "r")

    def resume(tx):
        tx.append(tx.state.segment.started.model_copy(update={"segment": 2}))
        locked.set()
        go.wait()

    resuming = asyncio.create_task(store.journal.transact("r", resume))
    await asyncio.to_thread(locked.wait)
    asyncio.get_running_loop().call_later(0.2, go.set)
    pruned, _ = await asyncio.gather(open_store().prune(older_than=timedelta(0)), resuming)

    assert pruned.removed == []
    assert isinstance((await store.entries("r"))[-1], e.Started)


async def test_a_blob_with_no_run_goes_once_it_is_too_old_to_be_waiting_for_one(open_store):
    store, large = open_store(), RunInput(agent="a", task="x" * 100_000)
    await start(store, "live")
    for run_id in ("live", "never-started"):
        await store.pack(run_id, large)
    long_ago = datetime.now(UTC) - timedelta(days=8)
    await store.database.write(lambda c: c.execute(schema.blobs.update().values(stored_at=long_ago)))
    await store.pack("starting", large)

    await store.prune([])

    left = await store.database.read(lambda c: set(c.scalars(sa.select(schema.blobs.c.run_id))))
    assert left == {"live", "starting"}
