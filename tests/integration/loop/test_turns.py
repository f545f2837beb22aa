"""What happens within a turn."""

import asyncio
import threading

import pytest

from outlast import Agent, Done, Policy, Stuck, ToolContext, ToolError, tool
from outlast.toolkit import files
from support import MODEL, call, calls, kinds, next_request, raw_call, say, turns


@tool(read_only=True)
async def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.mark.parametrize("model", [MODEL, "anthropic:claude-sonnet-4-5"])
async def test_a_run_calls_a_tool_and_answers_and_its_record_agrees_with_the_bill(serve, model_server, model):
    model_server.script(call("add", a=2, b=3), say("It is 5."))
    runs = await serve(Agent("sums", model=model, tools=[add]))

    run = await runs.start("sums", "2 + 3?")
    result = await run.result()

    assert result.ok
    assert result.outcome == Done(text="It is 5.", turns=2, tools_called=1, usage=result.outcome.usage)
    assert (result.outcome.usage.input_tokens, result.outcome.usage.output_tokens) == model_server.billed
    assert model_server.requests[1].tool_results == ["5"]
    summary, (made,) = await run.summary(), await run.tool_calls()
    assert (summary.tokens, summary.cost_usd) == (sum(model_server.billed), result.stats.cost_usd)
    assert summary.cost_usd > 0
    assert (made.tool, made.arguments, made.decision, made.result) == ("add", {"a": 2, "b": 3}, "allow", "5")


async def test_an_unknown_price_gives_no_cost_rather_than_zero(serve):
    runs = await serve(Agent("local", model="openai-chat:homemade"))
    assert (await (await runs.start("local", "Hello")).result()).stats.cost_usd is None


async def test_bad_calls_go_back_to_the_model_and_never_run(serve, model_server):
    bad = [
        call("ad", a=1, b=2),
        raw_call("add", '{"a": 1,'),
        call("add", a="one", b=2),
        raw_call("add", "[1]"),
    ]
    model_server.script(calls(*bad), say("Sorry."))
    runs = await serve(Agent("sums", model=MODEL, tools=[add]))

    run = await runs.start("sums", "Add.")
    result = await run.result()

    unknown, broken, mistyped, listed = model_server.requests[1].tool_results
    assert 'Did you mean "add"?' in unknown
    assert "not valid JSON" in broken
    assert "a whole number" in mistyped
    assert "JSON object" in listed
    assert (result.outcome.tools_called, result.stats.malformed_tool_args) == (0, 2)
    assert [made.status for made in await run.tool_calls()] == ["invalid"] * 4


async def test_an_exception_or_a_timeout_is_an_error_result_and_is_not_retried(serve, model_server):
    ran = []

    @tool(read_only=True, timeout=0.3)
    async def flaky(how: str) -> str:
        ran.append(how)
        if how == "hang":
            await asyncio.sleep(60)
        raise {"bug": KeyError("k"), "told": ToolError("No such order."), "exit": SystemExit(3)}[how]

    model_server.script(
        calls(*(call("flaky", how=how) for how in ("bug", "told", "exit", "hang"))), say("Oh.")
    )
    runs = await serve(Agent("a", model=MODEL, tools=[flaky]))

    result = await (await runs.start("a", "Try.")).result()

    expected = ["KeyError: 'k'", "No such order.", "SystemExit: 3", "timed out after 0.3 s"]
    assert all(text in got for text, got in zip(expected, model_server.requests[1].tool_results, strict=True))
    assert len(ran) == result.outcome.tools_called == 4
    assert result.stats.ended_on_failed_call


async def test_neighbouring_reads_run_together_and_the_rest_in_order(serve, model_server):
    log, together = [], threading.Barrier(2, timeout=20)

    @tool(read_only=True)
    def read(name: str) -> str:
        together.wait()
        log.append("read")
        return name

    @tool
    async def write(name: str) -> str:
        log.append(name)
        return name

    order = [("read", "a"), ("read", "b"), ("write", "c"), ("write", "d"), ("read", "e"), ("read", "f")]
    model_server.script(calls(*(call(each, name=name) for each, name in order)), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[read, write], policy=Policy(allow=["tool:write"])))

    await (await runs.start("a", "Go.")).result()

    assert log == ["read", "read", "c", "d", "read", "read"]
    assert model_server.requests[1].tool_results == list("abcdef")


async def test_a_tool_gets_its_context_which_the_model_never_sees(serve, model_server):
    seen = []

    @tool(read_only=True, quick=True)
    async def whoami(ctx: ToolContext) -> str:
        seen.append(ctx)
        return "you"

    model_server.script(call("whoami"), call("whoami"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[whoami]), deps="a pool")

    run = await runs.start("a", "Who?", context={"tenant": "acme"})
    await run.result()

    assert [(c.run_id, c.context, c.deps) for c in seen] == [(run.id, {"tenant": "acme"}, "a pool")] * 2
    assert seen[0].idempotency_key != seen[1].idempotency_key
    assert not any(b"acme" in request.raw for request in model_server.requests)


async def test_three_cut_off_or_empty_replies_are_stuck_and_their_calls_never_run(serve, model_server):
    model_server.script(calls(call("add", a=1, b=1), text="Half", stop="length"), say(""), say(" "))
    runs = await serve(Agent("a", model=MODEL, tools=[add]))

    run = await runs.start("a", "Go.")
    result = await run.result()

    assert isinstance(result.outcome, Stuck)
    assert (result.outcome.repeated, result.outcome.last_text, result.outcome.tools_called) == (3, "Half", 0)
    assert (result.stats.stop_cause, model_server.count) == ("no_output", 3)
    assert [made.status for made in await run.tool_calls()] == ["skipped"]


async def test_a_model_that_recovers_from_an_empty_reply_is_done(serve, model_server):
    model_server.script(say(""), say(""), call("add", a=1, b=1), say(""), say("Two."))
    runs = await serve(Agent("a", model=MODEL, tools=[add]))
    assert (await (await runs.start("a", "Go.")).result()).outcome.text == "Two."


async def test_no_call_runs_until_every_request_of_the_turn_is_decided(serve, model_server, tmp_path):
    writes = [call("write_file", path=name, content="new\n") for name in ("a.txt", "b.txt", ".env", "../out")]
    model_server.respond = turns(calls(call("list_files"), *writes), writes[1], say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[files()], workspace=tmp_path))

    run = await runs.start("a", "Write.", labels={"team": "x"})
    await next_request(run)
    first, second = sorted(await runs.inbox(labels={"team": "x"}), key=lambda request: request.call)
    assert await runs.inbox(labels={"team": "y"}) == []
    assert "+new" in first.preview
    assert (await first.approve(by="ada")).accepted
    assert await kinds(runs, run, "dispatch") == []
    assert (await second.deny("Not that one.", by="bo")).accepted
    await run.result()

    assert [path.name for path in tmp_path.iterdir()] == ["a.txt"]
    made = await run.tool_calls()
    assert [each.status for each in made] == ["ok", "ok", "denied", "denied", "denied", "denied"]
    assert [each.by for each in made[1:3]] == ["ada", "bo"]
    assert "Not that one." in made[2].result
    assert "already denied" in made[5].result
    assert (await run.summary()).waited_seconds > 0
