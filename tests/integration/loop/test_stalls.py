"""A run that cannot go on says why, keeps trying, and never hangs."""

import asyncio
import json
from datetime import timedelta

import pytest

from outlast import Agent, Budget, Guards, ModelSettings, Policy, Prices, tool
from outlast.activities import turn
from outlast.base.errors import ToolError, Unreachable
from outlast.checks import Review
from outlast.models import ModelError
from outlast.testing import ScriptedModel
from outlast.testing import call as scripted_call
from outlast.toolkit.toolset import Toolset
from support import MODEL, call, error, eventually, kinds, next_request, reaches, say

OUTAGES = {
    "auth": error(401, "Key revoked"),
    "billing": error(429, "No credit", code="insufficient_quota"),
    "not_found": error(404, "Model retired"),
    "overloaded": error(503, "Down"),
}


@tool(read_only=True)
async def look() -> str:
    return "Seen."


async def stalls(runs, run):
    """The run's status once it is stalled, when the store and the workflow agree on that."""

    async def agreed():
        status, query = await run.status(), await runs.client.get_workflow_handle(run.id).query("status")
        return status.state == query["state"] == "stalled" and query["why"] in status.why and status

    return await eventually(agreed)


@pytest.mark.parametrize("kind", OUTAGES)
async def test_an_outage_after_a_reply_stalls_the_run_until_it_is_mended(serve, model_server, kind):
    model_server.script(call("look"), OUTAGES[kind])
    runs = await serve(Agent("a", model=MODEL, tools=[look], settings=ModelSettings(retry_for=0.2)))
    run = await runs.start("a", "Go.")

    assert OUTAGES[kind].message in (await stalls(runs, run)).why
    assert [info.run_id for info in await runs.list(state="stalled")] == [run.id]
    model_server.script(say("Done."))

    assert (await run.result()).ok
    assert {entry.error.kind for entry in await kinds(runs, run, "stalled")} == {kind}
    assert (await run.status()).why is None
    assert (await runs.store.verify(run.id)).ok


async def test_a_stall_shows_while_a_request_is_open(serve, model_server, task_queue):
    @tool
    async def refund() -> str:
        return "Paid."

    model_server.script(call("refund"), OUTAGES["auth"])
    runs = await serve(Agent("a", model=MODEL, tools=[refund]))
    await next_request(run := await runs.send("a", "Refund.", id=task_queue))
    await runs.send("a", "Anyone there?", id=task_queue)
    await reaches(runs, run, "stalled", 1)

    status, (health,) = await run.status(), await runs.store.health()
    assert (status.state, "Key revoked" in status.why, health.stalled) == ("waiting", True, {status.why: 1})
    model_server.script(say("Yes."))
    await run.wake()
    await reaches(runs, run, "reply", 2)
    assert (await run.status()).why is None
    await run.cancel()


async def test_tries_grow_further_apart_wake_tries_now_and_a_rollover_loses_nothing(serve, model_server):
    model_server.script(call("look"), OUTAGES["auth"])
    runs = await serve(Agent("a", model=MODEL, tools=[look]), rollover_events=20)
    run = await runs.start("a", "Go.")

    for tries in range(1, 12):
        entries = await reaches(runs, run, "stalled", tries)
        await run.wake()

    waits = [(entry.retry_at - entry.at).total_seconds() for entry in entries[:11]]
    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 600]
    await stalls(runs, run)
    await run.cancel()
    assert (await run.result()).outcome.kind == "cancelled"


@pytest.mark.parametrize(("replies", "stall_for", "tries"), [(0, "7d", 0), (1, 0, 0), (1, 0.5, 1)])
async def test_a_bad_key_fails_on_the_first_call_or_after_stall_for(
    serve, model_server, replies, stall_for, tries
):
    model_server.script(*[call("look")] * replies, OUTAGES["auth"])
    runs = await serve(Agent("a", model=MODEL, tools=[look], guards=Guards(stall_for=stall_for)))
    run = await runs.start("a", "Go.")

    assert (await run.result()).outcome.error.kind == "auth"
    assert (len(await kinds(runs, run, "stalled")), model_server.count) == (tries, replies + tries + 1)


async def test_a_retry_after_of_three_hours_is_honoured_at_the_first_turn(serve, model_server):
    model_server.script(error(429, "Later", headers={"retry-after": "10800"}), say("Done."))
    runs = await serve(Agent("a", model=MODEL))
    run = await runs.start("a", "Go.")

    await stalls(runs, run)
    [entry] = await kinds(runs, run, "stalled")
    assert (entry.retry_at - entry.at, model_server.count) == (timedelta(hours=3), 1)
    await run.wake()
    assert (await run.result()).ok


async def test_a_reviewers_outage_stalls_the_run_and_fails_no_check(serve, model_server):
    model_server.script(say("Done."), OUTAGES["billing"], say("PASS"))
    runs = await serve(Agent("a", model=MODEL, checks=[Review("Is it done?")]))
    run = await runs.start("a", "Go.")

    assert (await run.result()).outcome.verified.passed
    assert (len(await kinds(runs, run, "stalled")), len(await kinds(runs, run, "check"))) == (1, 1)


async def test_a_sub_agents_stall_shows_at_the_root_and_wake_reaches_it(serve):
    failures = [ModelError("rate_limit", "Come back tomorrow", retry_after=timedelta(days=1))]
    helper = Agent("helper", model=ScriptedModel(lambda prompt: failures.pop() if failures else "Helped."))
    runs = await serve(
        Agent("lead", model=ScriptedModel(scripted_call("helper", task="Help."), "Done."), subagents=[helper])
    )
    run = await runs.start("lead", "Go.")

    assert (await stalls(runs, run)).why == "Sub-agent helper: Come back tomorrow"
    await run.wake()
    assert (await run.result()).ok


class Server(Toolset):
    name, listed, up, paid = "shop", True, True, 0

    async def tools(self):
        if not self.listed:
            raise ToolError("It refused the connection.")
        return [tool(self.pay)]

    async def pay(self) -> None:
        if not self.up:
            raise Unreachable("It refused the connection.")
        self.paid += 1

    async def aclose(self): ...


@pytest.mark.parametrize("down", ["listed", "up", "agent"])
async def test_a_server_that_is_down_or_an_agent_that_is_missing_stalls_the_run(serve, down):
    server = Server()
    agent = Agent("a", model=ScriptedModel(scripted_call("pay"), "Done."), tools=[server])
    run = await (await serve(agent)).start("a", "Go.")
    request = await next_request(run)

    setattr(server, down, False)
    runs = await serve(*[agent] * (down != "agent"))
    await request.approve()
    assert ('no agent "a"' if down == "agent" else "refused the connection") in (await stalls(runs, run)).why

    setattr(server, down, True)
    await serve(agent)
    assert (await run.result()).ok
    assert (server.paid, len(await kinds(runs, run, "request"))) == (1, 1)


class Broken(ScriptedModel):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def prices(self, input_tokens):
        return Prices(input=1 / (self.fault != "prices"), output=1)

    async def complete(self, prompt, stream):
        if self.fault == "cancelled":
            raise asyncio.CancelledError


@pytest.mark.parametrize(
    ("fault", "budget", "said"),
    [
        ("none", None, "returned None, not a Reply"),
        ("cancelled", None, "CancelledError"),
        ("prices", None, "ZeroDivisionError"),
        ("prices", Budget(usd=1), "ZeroDivisionError"),
    ],
)
async def test_a_broken_model_fails_the_run_with_the_real_error(serve, fault, budget, said):
    runs = await serve(Agent("a", model=Broken(fault)))
    assert said in (await (await runs.start("a", "Go.", budget=budget)).result()).outcome.error.message


async def test_a_bug_in_a_step_fails_its_run_with_the_real_error_and_no_other(serve, monkeypatch):
    real = turn._answered
    monkeypatch.setattr(
        turn, "_answered", lambda state, agent: real(state, agent) if agent.name == "b" else json.loads("{")
    )
    runs = await serve(*(Agent(name, model=ScriptedModel("Hi.")) for name in "ab"))

    results = await asyncio.gather(*[(await runs.start(name, "Go.")).result() for name in "abbbb"])

    assert (results[0].outcome.error.kind, [each.ok for each in results[1:]]) == ("internal", [True] * 4)
    assert "outlast.model raised JSONDecodeError" in results[0].outcome.error.message
    assert [each.stats.usage_complete for each in results[1:]] == [True] * 4


@pytest.mark.parametrize("raised", [GeneratorExit, asyncio.CancelledError, SystemExit])
async def test_whatever_a_tool_raises_is_its_error(serve, raised):
    async def odd() -> None:
        await asyncio.sleep(0)
        raise raised

    model = ScriptedModel(scripted_call("odd"), lambda prompt: prompt.messages[-1].text)
    runs = await serve(Agent("a", model=model, tools=[odd], policy=Policy(allow=["tool:odd"])))

    assert (await (await runs.start("a", "Go.")).result()).text == f"Error: RuntimeError: {raised.__name__}"
