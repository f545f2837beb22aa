"""Parents that roll over while their sub-agents run."""

import asyncio
import math
import os
from datetime import timedelta

import pytest
from temporalio.client import WorkflowExecutionStatus
from temporalio.worker import Replayer

from outlast import Agent, Budget, NotReady, OutlastPlugin, tool
from outlast.core.protocol.steps import watch_id
from outlast.workflows import children
from support import MODEL, call, calls, eventually, histories, kinds, reaches, say, turns

# `make long-tree` raises this.
APPROVALS = int(os.environ.get("OUTLAST_TEST_APPROVALS", "12"))
A_TURN = math.gcd(APPROVALS, 10)
# Temporal warns of a history at these sizes.
MOST_EVENTS, MOST_BYTES = 10 * 1024, 10 * 1024 * 1024


@tool
async def pay(n: int = 0, memo: str = "") -> str:
    return f"Paid {n}."


def by_task(**scripts):
    return lambda request: scripts[request.task.split()[0]](request)


def delegate(*tasks):
    return turns(calls(*(call("a", task=task) for task in tasks)), say("All done."))


class Tree:
    """A root run, as a plain Temporal client sees it."""

    def __init__(self, runs, run):
        self.runs, self.run, self.client = runs, run, runs.client
        self.handle, self.decided = self.client.get_workflow_handle(run.id), set()

    async def pending(self, count=1):
        async def shown():
            found = (await self.handle.query("status"))["pending"]
            return len(new := [r for r in found if r["request_id"] not in self.decided]) == count and new

        return await eventually(shown)

    async def approve(self, request):
        self.decided.add(request["request_id"])
        assert (await self.run.decide(request["request_id"], "approve")).accepted

    async def roll_over(self, run_id=None):
        """Lengthen a history with signals that change nothing, until it is replaced."""
        handle = self.client.get_workflow_handle(run_id or self.run.id)
        before = (await handle.describe()).run_id
        while (await handle.describe()).run_id == before:
            await asyncio.gather(*(handle.signal("$probe") for _ in range(5)))
            await handle.query("status")

    async def closes(self, run_id):
        async def status():
            found = (await self.client.get_workflow_handle(run_id).describe()).status
            return found != WorkflowExecutionStatus.RUNNING and found

        return await eventually(status)


@pytest.fixture
def start(serve, model_server):
    async def start(*tasks, tools=(pay,), rollover_events=5, **scripts):
        defaults = {"Middle": delegate("Pay"), "Pay": turns(call("pay"), say("It is paid."))}
        model_server.respond = by_task(Lead=delegate(*tasks), **defaults | scripts)
        agent = Agent("a", model=MODEL, tools=tools, subagents=["a"])
        runs = await serve(agent, rollover_events=rollover_events)
        return Tree(runs, await runs.start("a", "Lead"))

    return start


async def test_a_tree_rolls_over_at_every_level_and_loses_nothing(start, model_server):
    tree = await start("Middle", "Pay 1", "Pay 2")
    await tree.pending(3)
    members = [tree.run.id, *(info.run_id for info in await tree.runs.list(root=tree.run.id))]
    for run_id in members:
        await tree.roll_over(run_id)

    for left in (3, 2, 1):
        await tree.roll_over()
        await tree.approve((await tree.pending(left))[0])
    result = await tree.run.result()

    assert (result.text, result.outcome.usage.total) == ("All done.", sum(model_server.billed))
    assert sorted(model_server.requests[-1].tool_results) == ["All done.", "It is paid.", "It is paid."]
    assert model_server.count == 2 * len(members) == 10
    assert (await tree.runs.store.verify(tree.run.id)).ok
    replayer = Replayer(workflows=[], plugins=[OutlastPlugin()])
    for run_id in members:
        assert await tree.closes(run_id) == WorkflowExecutionStatus.COMPLETED
        for history in await histories(tree.client, run_id):
            await replayer.replay_workflow(history)


async def test_sub_agents_that_wait_for_a_place_start_after_a_rollover(start, model_server, monkeypatch):
    monkeypatch.setattr(children, "AT_ONCE", 1)
    tree = await start("Pay 1", "Pay 2")

    for _ in range(2):
        (request,) = await tree.pending()
        await tree.roll_over()
        await tree.approve(request)

    assert (await tree.run.result()).ok
    assert model_server.requests[-1].tool_results == ["It is paid."] * 2


async def test_pause_and_cancel_each_pass_down_once_across_rollovers(start):
    tree = await start("Pay")
    child = await tree.runs.get((await tree.pending())[0]["run_id"])

    for signal in ("pause", "unpause"):
        await asyncio.gather(tree.roll_over(), getattr(tree.run, signal)())
        await reaches(tree.runs, child, signal)
        await tree.roll_over()
    await tree.run.cancel()

    assert [(await each.result()).outcome.kind for each in (tree.run, child)] == ["cancelled"] * 2
    assert await kinds(tree.runs, child, "ignored_signal") == []


async def test_a_wake_passes_down_after_a_rollover(start):
    polls = []

    @tool(read_only=True)
    async def job() -> str:
        polls.append(None)
        if len(polls) == 1:
            raise NotReady(retry_in=3600)
        return "Ready."

    tree = await start("Poll", tools=[job], Poll=turns(call("job"), say("It is ready.")))
    await eventually(lambda: tree.runs.list(root=tree.run.id, state="sleeping"))
    await tree.roll_over()

    await tree.run.wake()

    assert ((await tree.run.result()).ok, len(polls)) == (True, 2)


@pytest.mark.parametrize("how", ["signal", "temporal"])
async def test_a_cancel_that_meets_a_rollover_stops_the_tree(start, serve, how):
    tree = await start("Middle")
    await tree.pending()
    await tree.roll_over()
    await tree.pending()

    # With no worker, the cancel and the signals that bring a rollover on reach one workflow task.
    await serve.stop()
    await asyncio.gather(*(tree.handle.signal("$probe") for _ in range(30)))
    await (tree.run if how == "signal" else tree.handle).cancel()
    await serve(Agent("a", model=MODEL, tools=[pay], subagents=["a"]))

    assert (await tree.run.result()).outcome.kind == "cancelled"
    assert [info.outcome for info in await tree.runs.list(root=tree.run.id)] == ["cancelled"] * 2


@pytest.mark.parametrize("then", ["wait", "cancel"])
async def test_a_parent_that_has_rolled_over_finds_its_child_terminated(start, monkeypatch, then):
    if then == "wait":
        monkeypatch.setattr(children, "_PROBE_EVERY", timedelta(seconds=0.5))
    tree = await start("Pay")
    (request,) = await tree.pending()
    await tree.roll_over()

    await tree.client.get_workflow_handle(request["run_id"]).terminate()
    if then == "cancel":
        await tree.run.cancel()

    assert (await tree.run.result()).outcome.kind == ("done" if then == "wait" else "cancelled")

    async def outcome():
        return (await tree.runs.store.info(request["run_id"])).outcome

    assert await eventually(outcome) == "failed"


async def test_terminating_a_root_that_has_rolled_over_stops_the_tree_with_nobody_looking(start):
    tree = await start("Middle")
    await tree.pending()
    below = [info.run_id for info in await tree.runs.list(root=tree.run.id)]
    await tree.roll_over()

    await tree.handle.terminate()

    assert [await tree.closes(run_id) for run_id in below] == [WorkflowExecutionStatus.TERMINATED] * 2
    assert [(await tree.runs.store.info(run_id)).outcome for run_id in (tree.run.id, *below)] == [
        "failed"
    ] * 3
    assert await tree.runs.store.requests() == []


async def test_a_sub_agent_starts_no_side_effect_once_the_root_is_terminated(start):
    tree = await start("Middle", rollover_events=1000)
    (request,) = await tree.pending()
    root = await tree.handle.describe()
    # With its watch gone, nothing comes to terminate the sub-agents.
    await tree.client.get_workflow_handle(watch_id(root.run_id)).terminate()
    await tree.handle.terminate()
    child = tree.client.get_workflow_handle(request["run_id"])

    await child.signal("decide", {"request_id": request["request_id"], "decision": "approve"})

    async def held():
        steps = (await child.describe()).raw_description.pending_activities
        return any("above it has closed" in each.last_failure.message for each in steps)

    await eventually(held)
    assert await kinds(tree.runs, child, "dispatch") == []


async def test_large_reports_bring_a_rollover_on_and_fit_in_it(start):
    tree = await start("Pay 1", "Pay 2", "Pay 3", "Pay 4", "Pay 5", rollover_events=10_000)
    requests = await tree.pending(5)

    for request in requests * 2:
        pending = [{**request, "text": "x" * 8000}] * 60
        await tree.handle.signal("$requests", {"run_id": request["run_id"], "pending": pending})

    async def rolled_over():
        await tree.handle.signal("$probe")
        return len(await histories(tree.client, tree.run.id)) > 1

    await eventually(rolled_over)
    shown = (await tree.handle.query("status"))["pending"]
    assert {each["request_id"] for each in shown} == {each["request_id"] for each in requests}
    await tree.run.cancel()
    assert (await tree.run.result()).outcome.kind == "cancelled"


async def test_a_sub_agent_asks_for_any_number_of_approvals_and_cancel_still_works(
    serve, model_server, client
):
    paid = []

    @tool
    async def pay(n: int, memo: str) -> str:
        paid.append(n)
        return f"Paid {n}."

    def work(request):
        if not request.tool_names or request.tools_forbidden:
            return say("Payments are under way.")
        return calls(*(call("pay", n=n, memo=f"{n:07}" * 1000) for n in range(len(paid), len(paid) + A_TURN)))

    model_server.keep_requests = False
    model_server.respond = lambda request: (
        call("payer", task="Pay") if request.task == "Lead" else work(request)
    )
    payer = Agent("payer", model=MODEL, tools=[pay], budget=Budget(turns=10**6), context_window=8000 * A_TURN)
    root = Agent("root", model=MODEL, subagents=[payer], budget=Budget(turns=10))
    runs = await serve(root, rollover_events=min(1000, 3 * APPROVALS))
    run = await runs.start("root", "Lead")
    tree = Tree(runs, run)

    for _ in range(APPROVALS // A_TURN):
        requests = await eventually(runs.inbox)
        assert all(ack.accepted for ack in await asyncio.gather(*(each.approve() for each in requests)))
        tree.decided = {each.id for each in requests}
    request = (await tree.pending(A_TURN))[0]
    await run.cancel()
    result = await run.result()

    assert (result.outcome.kind, paid) == ("cancelled", list(range(APPROVALS)))
    assert result.outcome.usage.total == sum(model_server.billed)
    for run_id in (run.id, request["run_id"]):
        sizes, execution = [], None
        while execution != "":
            handle = client.get_workflow_handle(run_id, run_id=execution)
            info = (await handle.describe()).raw_info
            sizes.append((info.history_length, info.history_size_bytes))
            first = await anext(handle.fetch_history_events(page_size=1))
            execution = first.workflow_execution_started_event_attributes.continued_execution_run_id
        events, size = map(max, zip(*sizes, strict=True))
        print(f"{run_id}: {len(sizes)} executions, of at most {events} events and {size} bytes")
        assert (len(sizes) > 1, events < MOST_EVENTS, size < MOST_BYTES) == (True, True, True)
