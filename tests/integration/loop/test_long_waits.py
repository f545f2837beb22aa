"""Workers that change, die or block while a run goes on."""

import asyncio
import threading
import time

import pytest

from outlast import Agent, Budget, Policy, Usage, tool
from support import MODEL, call, calls, eventually, next_request, say, turns
from support.sizes import long_only, sized

TREE = """
from outlast import Agent, tool

@tool(read_only=True)
async def page(n: int) -> str:
    return f"{n} " * 200

helper = Agent("helper", model="openai-chat:gpt-4o", tools=[page])
lead = Agent("lead", model="openai-chat:gpt-4o", subagents=[helper])
"""


@tool
async def pay() -> str:
    return "Paid."


async def test_a_waiting_run_finishes_on_a_worker_with_another_prompt_and_other_tools(serve, model_server):
    @tool(read_only=True)
    async def old() -> None: ...

    @tool(read_only=True)
    async def new() -> None: ...

    model_server.respond = turns(calls(call("pay"), call("old")), call("new"), say("Done."))
    run = await (await serve(Agent("a", model=MODEL, instructions="Old.", tools=[pay, old]))).start(
        "a", "Go."
    )
    request = await next_request(run)

    await serve(Agent("a", model=MODEL, instructions="New.", tools=[new, pay]))
    await request.approve()

    assert (await run.result()).ok
    assert [each.status for each in await run.tool_calls()] == ["ok", "invalid", "ok"]
    assert model_server.requests[-1].instructions == "New."


@pytest.mark.timeout(240)
@pytest.mark.long
async def test_a_blocking_tool_that_outlasts_its_heartbeat_runs_once(serve, model_server):
    ran = []

    @tool
    def slow() -> str:
        ran.append(None)
        time.sleep(sized(15, 60))
        return "At last."

    model_server.respond = turns(call("slow"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[slow], policy=Policy(allow=["tool:slow"])))

    run = await runs.start("a", "Go.")
    await run.result()

    assert (len(ran), model_server.requests[1].tool_results) == (1, ["At last."])
    assert [entry.attempt for entry in await runs.store.entries(run.id, kinds=["dispatch"])] == [1]


@pytest.mark.timeout(240)
@long_only
async def test_twenty_sub_agents_stay_within_their_budget_through_a_kill(deployment, model_server):
    midway, killed = threading.Event(), threading.Event()

    def respond(request):
        if "helper" in request.tool_names:
            return turns(calls(*(call("helper", task=str(n)) for n in range(20))), say("Done."))(request)
        if model_server.count > 30 and not killed.is_set():
            midway.set()
            return say("Cut off", hang=True)
        return say("Partial.") if request.tools_forbidden else call("page", n=request.turn)

    model_server.respond, runs, tokens = respond, deployment.runs, 200_000
    (file := deployment.folder / "tree.py").write_text(TREE)
    worker = await deployment.worker(file)
    run = await runs.start("lead", "Go.", budget=Budget(tokens=tokens))
    await eventually(midway.is_set, timeout=100)
    await asyncio.sleep(0.2)
    worker.kill()
    killed.set()
    await deployment.worker(file)
    result = await run.result()

    ids = [run.id, *(info.run_id for info in await runs.list(root=run.id))]
    bills = [bill for each in ids for bill in await runs.store.entries(each, kinds=["reply", "no_reply"])]
    assert (len(ids), result.stats.usage_complete) == (21, False)
    assert result.outcome.usage == sum((bill.usage for bill in bills), Usage())
    assert result.outcome.usage.total <= sum(model_server.billed) <= tokens
    assert (await runs.store.verify(run.id)).ok
