"""A tool that answers quickly runs in a local activity, and a regular one takes over if it turns out slow."""

import asyncio
import contextlib
import time
from datetime import timedelta
from itertools import pairwise

import pytest
import sqlalchemy as sa
from temporalio import activity
from temporalio.worker import Replayer, Worker

from outlast import Agent, Guards, OutlastPlugin, Policy, Runs, Store, tool
from outlast.activities.runtime import calls, inflight, leases
from outlast.activities.runtime.calls import RunningCall, RunningCalls
from outlast.activities.tools.judge import examine
from outlast.activities.tools.run import run_call
from outlast.base.errors import Unreachable
from outlast.core.log import entries as e
from outlast.store import pipeline
from outlast.toolkit import wait
from outlast.workflows import AgentRun
from support import call, eventually, next_request, say, turns
from support import calls as together
from support.records import end, start
from support.runs import MODEL, histories, kinds, reaches


class Till:
    """`made` has whether each payment began in a local activity. A payment of 0 waits for `go`."""

    def __init__(self):
        self.made, self.go = [], asyncio.Event()

        @tool
        async def pay(cents: int) -> str:
            self.made.append(activity.info().is_local)
            activity.heartbeat(cents)
            if not cents:
                await self.go.wait()
            return f"Paid {cents}."

        self.pay, self.agent = pay, Agent("a", model=MODEL, tools=[pay], policy=Policy(allow=["tool:pay"]))


@pytest.fixture
def till(monkeypatch):
    """However busy the machine is, no call counts as slow, and no chain as long."""
    monkeypatch.setattr(calls, "_QUICK_SECONDS", 1000)
    monkeypatch.setattr("outlast.workflows.tool_calls._LONGEST_HOLD_MS", 10**6)
    return Till()


async def regular_calls(client, run):
    (history,) = await histories(client, run.id)
    await Replayer(workflows=[AgentRun]).replay_workflow(history)
    scheduled = [event.activity_task_scheduled_event_attributes for event in history.events]
    return sum(each.activity_type.name == "outlast.tool" for each in scheduled)


async def test_a_tool_is_quick_after_one_quick_call_and_after_three_once_it_was_slow(till, monkeypatch):
    running, seen = RunningCalls(), []
    for limit in (9, 9, -1, 9, 9, 9):
        seen.append(running.answers_quickly(till.pay))
        monkeypatch.setattr(calls, "_QUICK_SECONDS", limit)
        await running.start(RunningCall("r", till.pay, 0), lambda: asyncio.sleep(0))

    assert [*seen, running.answers_quickly(till.pay)] == [False, True, True, False, False, False, True]


@pytest.mark.parametrize("database", ["postgres"])
async def test_a_turn_is_one_regular_activity_and_eight_round_trips_to_the_store(
    serve, client, model_server, till, monkeypatch
):
    monkeypatch.setattr(inflight, "_TICK_SECONDS", 0.5)
    trips, by_turn, exchange = [], [], pipeline.exchange
    replies = turns(*(call("pay", cents=n) for n in (1, 2, 3, 4)), say("Done."))

    def counted(driver, statements):
        # A worker's look for stops is shared by all of its runs.
        trips.extend(["trip"] * ("outlast_runs.stop >" not in statements[-1][0]))
        return exchange(driver, statements)

    def respond(request):
        by_turn.append(len(trips))
        return replies(request)

    monkeypatch.setattr(pipeline, "exchange", counted)
    model_server.respond = respond
    runs = await serve(till.agent)
    run = await runs.start("a", "Pay.")
    with runs.store.database.connect() as connection:
        sa.event.listen(connection.engine, "before_cursor_execute", lambda *_: trips.append("trip"))
    await client.get_workflow_handle(run.id).result()

    assert (till.made, await regular_calls(client, run)) == ([False, True, True, True], 1)
    # On a busy machine, a slow turn also writes its live output or a lease.
    assert min(after - before for before, after in pairwise(by_turn[1:])) == 8


async def test_a_slow_call_is_handed_over_with_its_heartbeats_and_the_run_hears_signals(
    serve, client, model_server, till, monkeypatch
):
    monkeypatch.setattr("outlast.activities.runtime.heartbeats.HEARTBEAT_SECONDS", 0.1)
    model_server.respond = turns(call("pay", cents=1), call("pay", cents=0), say("Done."))
    runs = await serve(till.agent)
    run = await runs.start("a", "Pay.")

    async def details():
        described = await client.get_workflow_handle(run.id).describe()
        pending = described.raw_description.pending_activities
        return [payload.data for each in pending for payload in each.heartbeat_details.payloads] == [b"0"]

    await eventually(details)
    await run.steer("Thanks.")
    await reaches(runs, run, "steer")
    till.go.set()

    assert (await run.result()).ok
    assert (till.made, await regular_calls(client, run)) == ([False, True], 2)
    assert [each.result for each in await run.tool_calls()] == ["Paid 1.", "Paid 0."]


async def test_a_long_chain_of_calls_and_an_approved_one_go_through_temporal(
    serve, model_server, till, monkeypatch
):
    monkeypatch.setattr("outlast.workflows.tool_calls._LONGEST_HOLD_MS", 0)
    monkeypatch.setattr(inflight, "_TICK_SECONDS", 0.5)
    asking = tool(till.pay.function, ask_if=lambda ctx, cents: cents == 9)
    model_server.respond = turns(
        call("pay", cents=1),
        together(*(call("pay", cents=n) for n in (2, 3, 4))),
        together(call("pay", cents=5), call("pay", cents=9)),
        say("Done."),
    )
    runs = await serve(Agent("a", model=MODEL, tools=[asking], policy=till.agent.policy))
    run = await runs.start("a", "Pay.")
    await (await next_request(run)).approve()

    assert (await run.result()).ok
    assert till.made == [False, True, False, True, False, False]


async def test_a_pause_that_is_sent_while_a_local_call_blocks_the_loop_holds_the_next_call(
    serve, client, model_server, till, monkeypatch
):
    monkeypatch.setattr(RunningCalls, "answers_quickly", lambda *_: True)

    @tool(read_only=True)
    async def block() -> str:
        await client.get_workflow_handle(activity.info().workflow_id).signal("pause", {})
        time.sleep(0.45)
        return "Done."

    model_server.respond = turns(together(call("block"), call("pay", cents=1)), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[block, till.pay], policy=till.agent.policy))
    run = await runs.start("a", "Pay.")
    await reaches(runs, run, "pause")
    assert till.made == []
    await run.unpause()

    assert (await run.result()).ok


async def test_a_wake_counts_though_the_workflow_has_yet_to_learn_that_the_call_sleeps(
    serve, model_server, monkeypatch
):
    async def twice(attempt, step):
        """As when the workflow task is lost, and the next one records a wake before it repeats the step."""
        if not step.tries:
            await run_call(attempt, step)
            await attempt.transact(lambda tx: tx.append(e.Woken(by="Ada")))
        return await run_call(attempt, step)

    monkeypatch.setattr("outlast.activities.run_call", twice)
    model_server.respond = turns(call("wait", seconds=3600), say("Done."))
    await (await (await serve(Agent("a", model=MODEL, tools=[wait()]))).start("a", "Wait.")).result()

    assert "Ada ended the wait" in model_server.requests[-1].tool_results[0]


@pytest.mark.parametrize("evicted", [False, True])
async def test_a_call_that_no_attempt_waits_for_stops_when_its_run_has_ended(store_url, migrated, evicted):
    await start(store := Store(store_url), "r")
    steps, begun = inflight.StepsInFlight(store), asyncio.Future()

    async def work(step):
        begun.set_result(step)
        await step.stopped

    local = asyncio.create_task(steps.take("r", 1, "call", work, attempt=0, for_a_moment=True))
    step = await begun
    if evicted:
        local.cancel()
    await asyncio.wait([local])
    await store.info("r")
    await end(store, "r")

    await eventually(step.stopped.done)
    await steps.cancel_all()
    store.close()


async def test_a_stopping_worker_finishes_a_local_call_that_is_safe_to_repeat(
    client, task_queue, store_url, migrated, model_server, till, monkeypatch
):
    monkeypatch.setattr(RunningCalls, "answers_quickly", lambda *_: True)
    agent = Agent("a", model=MODEL, tools=[tool(till.pay.function, read_only=True)])
    model_server.respond = turns(call("pay", cents=0), say("Done."))
    first, second = OutlastPlugin(agent, store=store_url), ActivitiesOnly(agent, store=store_url)
    stopped = asyncio.Event()

    async def after_the_first_worker(*args):
        await eventually(lambda: activity.info().is_local or stopped.is_set())
        return await examine(*args)

    async def run_worker(worker, next):
        async def then_go(worker):
            await next(worker)
            asyncio.get_running_loop().call_later(0.05, till.go.set)

        await OutlastPlugin.run_worker(first, worker, then_go)

    monkeypatch.setattr("outlast.activities.tools.run.examine", after_the_first_worker)
    monkeypatch.setattr(first, "run_worker", run_worker)
    with contextlib.closing(first.store), contextlib.closing(second.store):
        async with Worker(client, plugins=[second], task_queue=task_queue):
            async with Worker(client, plugins=[first], task_queue=task_queue, no_remote_activities=True):
                run = await Runs(client, store=second.store, task_queue=task_queue).start("a", "Pay.")
                await eventually(lambda: till.made)
            made = [each.result for each in await run.tool_calls()]
            stopped.set()
            till.go.set()
            await client.get_workflow_handle(run.id).terminate()

    assert made == ["Paid 0."]


class ActivitiesOnly(OutlastPlugin):
    def configure_worker(self, config):
        return {**super().configure_worker(config), "workflows": []}


@pytest.mark.parametrize("stops", [False, True])
async def test_another_worker_waits_for_a_call_for_as_long_as_its_own_worker_shows_signs_of_life(
    client, task_queue, store_url, migrated, model_server, till, monkeypatch, stops
):
    monkeypatch.setattr(RunningCalls, "answers_quickly", lambda *_: True)

    async def after_the_first_worker(*args):
        await eventually(lambda: activity.info().is_local or till.made)
        return await examine(*args)

    monkeypatch.setattr("outlast.activities.tools.run.examine", after_the_first_worker)
    model_server.respond = turns(call("pay", cents=0), say("Done."))
    first, second = OutlastPlugin(till.agent, store=store_url), ActivitiesOnly(till.agent, store=store_url)
    options = {"task_queue": task_queue, "graceful_shutdown_timeout": timedelta(0)}
    beats, look = set(), second.store.last_beat

    async def watched(name):
        beats.add(beat := await look(name))
        return beat

    monkeypatch.setattr(second.store, "last_beat", watched)
    async with contextlib.AsyncExitStack() as stack:
        stack.callback(first.store.close)
        stack.callback(second.store.close)
        await stack.enter_async_context(Worker(client, plugins=[first], no_remote_activities=True, **options))
        await stack.enter_async_context(Worker(client, plugins=[second], **options))
        run = await (runs := Runs(client, store=second.store, task_queue=task_queue)).start("a", "Pay.")
        await eventually(lambda: len(beats - {None}) > 1)
        if stops:
            monkeypatch.setattr(leases.Leases, "renew", lambda _: None)
            monkeypatch.setattr(leases, "_PATIENCE_SECONDS", 0.2)
            assert (await next_request(run)).kind == "recovery"
        till.go.set()

        assert (await run.result()).ok
        assert len(await kinds(runs, run, "request")) == stops
    assert (till.made, model_server.requests[-1].tool_results) == ([True], ["Paid 0."])


async def test_the_plugin_can_make_every_call_a_regular_activity(serve, model_server, till):
    model_server.respond = turns(call("pay", cents=1), call("pay", cents=2), say("Done."))
    await (await (await serve(till.agent, local_tools=False)).start("a", "Pay.")).result()

    assert till.made == [False, False]


async def test_a_local_call_whose_outage_may_not_stall_the_run_fails_it(serve, model_server):
    @tool(read_only=True, quick=True)
    async def look() -> str:
        raise Unreachable("The server is down.")

    model_server.respond = turns(call("look"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[look], guards=Guards(stall_for=0)))
    outcome = (await (await runs.start("a", "Look.")).result()).outcome

    assert (outcome.kind, outcome.error.kind, model_server.count) == ("failed", "toolset", 1)
