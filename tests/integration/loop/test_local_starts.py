"""A tool that answers quickly runs in a local activity, and a regular one takes over if it turns out slow."""

import asyncio
import contextlib
from datetime import timedelta

import pytest
import sqlalchemy as sa
from temporalio import activity
from temporalio.worker import Replayer, Worker

from outlast import Agent, OutlastPlugin, Policy, Runs, tool
from outlast.activities.runtime import calls, inflight, leases
from outlast.activities.runtime.calls import RunningCall, RunningCalls
from outlast.activities.tools.judge import examine
from outlast.store import pipeline
from outlast.workflows import AgentRun
from support import call, eventually, next_request, say, turns
from support import calls as together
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
    assert by_turn[3] - by_turn[2] == 8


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
