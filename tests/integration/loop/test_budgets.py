"""Budgets and the forced answer."""

import asyncio
import threading
from datetime import UTC, datetime, timedelta

import pytest

from outlast import Agent, Budget, BudgetExhausted, Failed, tool
from support import MODEL, call, calls, error, eventually, kinds, say
from support.deadlines import longer_and_longer


@tool(read_only=True)
async def page(n: int) -> str:
    return f"{n} " * 500


@tool(read_only=True)
async def hang() -> None:
    await asyncio.Event().wait()


@tool
async def pay() -> None: ...


def endless(request):
    return say("Partial answer.") if request.tools_forbidden else call("page", n=request.turn)


async def test_the_turn_limit_ends_with_one_answer_that_may_not_call_tools(serve, model_server):
    model_server.respond = endless
    runs = await serve(Agent("a", model=MODEL, tools=[page], budget=Budget(turns=9, usd=5)))

    result = await (await runs.start("a", "Read.", budget=Budget(turns=3))).result()

    usage = result.outcome.usage
    assert result.outcome == BudgetExhausted(
        turns=3, tools_called=3, usage=usage, last_text="Partial answer."
    )
    assert (result.stats.stop_cause, result.stats.exhausted, result.ok) == ("max_turns", True, False)
    assert [request.tools_forbidden for request in model_server.requests] == [False, False, False, True]
    assert (usage.input_tokens, usage.output_tokens) == model_server.billed


async def test_with_no_cap_a_run_has_fifty_turns(serve, model_server):
    model_server.respond = endless
    runs = await serve(Agent("a", model=MODEL, tools=[page]))
    assert (await (await runs.start("a", "Read.")).result()).outcome.turns == 50


@pytest.mark.parametrize(
    ("budget", "cause"), [(Budget(tokens=9000), "token_budget"), (Budget(usd=0.03), "cost_budget")]
)
async def test_a_spend_cap_holds_with_the_forced_answer_included(serve, model_server, budget, cause):
    model_server.respond = endless
    runs = await serve(Agent("a", model=MODEL, tools=[page], budget=budget))

    result = await (await runs.start("a", "Read.")).result()

    assert (result.stats.stop_cause, result.stats.exhausted) == (cause, False)
    assert result.outcome.last_text == "Partial answer."
    used = sum(model_server.billed) / budget.tokens if budget.tokens else result.stats.cost_usd / budget.usd
    assert 0.5 < used <= 1


@pytest.mark.parametrize(
    ("reply", "sign"),
    [
        (call("hang"), "dispatch"),
        (call("pay"), "request"),
        (say("Slow", hang=True), "no_reply"),
        (error(503, "Busy"), "no_reply"),
    ],
)
async def test_the_deadline_interrupts_a_tool_a_request_a_stream_and_retries(
    serve, model_server, reply, sign
):
    model_server.respond = lambda request: say("Out of time.") if request.tools_forbidden else reply

    for seconds in longer_and_longer(1):
        runs = await serve(Agent("a", model=MODEL, tools=[hang, pay], budget=Budget(deadline=seconds)))
        run = await runs.start("a", "Go.")
        result = await run.result()
        if await kinds(runs, run, sign):
            break

    assert (result.outcome.deadline_reached, result.outcome.last_text) == (True, "Out of time.")
    assert await runs.inbox() == []


async def test_a_deadline_that_has_passed_allows_only_the_forced_answer(serve, model_server):
    runs = await serve(Agent("a", model=MODEL, tools=[page]))
    past = Budget(deadline=datetime.now(UTC) - timedelta(hours=1))

    result = await (await runs.start("a", "Go.", budget=past)).result()

    assert (result.stats.stop_cause, result.outcome.turns, model_server.count) == ("deadline", 0, 1)


async def test_the_last_text_stands_when_the_forced_answer_fails(serve, model_server):
    model_server.script(calls(call("page", n=1), text="Reading."), error(500, "Down"))
    runs = await serve(Agent("a", model=MODEL, tools=[page], budget=Budget(turns=1)))

    result = await (await runs.start("a", "Go.")).result()

    assert (result.outcome.kind, result.outcome.last_text, model_server.count) == (
        "budget_exhausted",
        "Reading.",
        2,
    )


async def test_a_usd_cap_on_a_model_with_no_price_fails_before_any_call(serve, model_server):
    runs = await serve(Agent("a", model="openai-chat:homemade", budget=Budget(usd=1)))

    result = await (await runs.start("a", "Go.")).result()

    assert isinstance(result.outcome, Failed)
    assert "no known price" in result.outcome.error.message
    assert model_server.count == 0


async def test_a_deadline_does_not_cut_a_forced_answer_short(serve, model_server, client):
    forced, overdue = threading.Event(), threading.Event()

    def respond(request):
        if not request.tools_forbidden:
            return call("page", n=1)
        forced.set()
        overdue.wait(30)
        return say("In the end.")

    async def timer_has_fired():
        history = await client.get_workflow_handle(run.id).fetch_history()
        return any(event.HasField("timer_fired_event_attributes") for event in history.events)

    model_server.respond = respond
    runs = await serve(Agent("a", model=MODEL, tools=[page]))
    for seconds in longer_and_longer(1):
        forced.clear()
        overdue.clear()
        deadline = datetime.now(UTC) + timedelta(seconds=seconds)
        run = await runs.start("a", "Go.", budget=Budget(turns=1, deadline=deadline))
        await eventually(forced.is_set)
        if in_time := datetime.now(UTC) < deadline:
            await eventually(timer_has_fired)
        overdue.set()
        assert (await run.result()).outcome.last_text == "In the end."
        if in_time:
            break
