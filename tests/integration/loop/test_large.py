"""Texts far above Temporal's payload limit, and characters that databases refuse."""

import json

import pytest
from pydantic import BaseModel
from temporalio.client import WorkflowFailureError
from temporalio.service import RPCError

from outlast import Agent, InvalidInput, tool
from outlast.base.limits import MAX_TEXT
from support import MODEL, call, calls, histories, next_request, say
from support.sizes import sized

ODD, MENDED = "a\0b\ud800c", "a\0b\ufffdc"
BIG = "0123456789" * 500_000
WINDOW = 128_000
pytestmark = pytest.mark.usefixtures("model_server")


@pytest.fixture(
    params=[("sqlite", BIG), ("sqlite", ""), ("postgres", ""), *sized([], [("postgres", BIG)])],
    ids=lambda p: f"{p[0]}-{len(p[1])}",
)
def case(request):
    return request.param


class Text:
    """What is sent, and what should arrive. It compares by itself, because pytest's diff of 5 MB is slow."""

    def __init__(self, padding):
        self.sent, self.kept = ODD + padding + ODD, MENDED + padding + MENDED

    def arrived(self, *texts):
        return [text == self.kept for text in texts] == [True] * len(texts)


def script(model_server, *replies):
    """Answer turns with these, and summaries apart."""
    waiting = list(replies)
    model_server.respond = lambda request: (
        say("Gist.") if b"Summarise this record" in request.raw[:400] else waiting.pop(0)
    )


async def ended(runs, run, *, history=30_000):
    result = await run.result()
    chain = await histories(runs.client, run.id)
    assert sum(event.ByteSize() for each in chain for event in each.events) < history
    assert (await runs.store.verify(run.id)).ok
    return result


@tool
async def save(text: str) -> str:
    return f"Saved {len(text)}."


@pytest.mark.long
class TestOnBothDatabases:
    @pytest.fixture
    def database(self, case):
        return case[0]

    @pytest.fixture
    def text(self, case):
        return Text(case[1])

    async def test_a_task_and_steering_reach_a_model_that_has_room(self, serve, model_server, text):
        script(model_server, call("save", text=""), say("Done."))
        runs = await serve(Agent("a", model=MODEL, tools=[save], context_window=10**7))
        run = await runs.start("a", text.sent)
        request = await next_request(run)
        await run.steer(text.sent)
        await request.approve()

        assert (await ended(runs, run)).ok
        _, first, *_, last = model_server.requests[-1].messages
        assert text.arrived(first["content"], last["content"])

    async def test_a_result_and_an_exception_are_stored_whole(self, serve, model_server, text):
        @tool(read_only=True)
        async def get(fail: bool) -> str:
            if fail:
                raise ValueError(text.sent)
            return text.sent

        script(model_server, calls(call("get", fail=False), call("get", fail=True)), say("Done."))
        runs = await serve(Agent("a", model=MODEL, tools=[get]))
        run = await runs.start("a", "Go.")

        assert (await ended(runs, run)).ok
        returned, raised = await run.tool_calls()
        assert text.arrived(returned.result, raised.result.removeprefix("ValueError: "))
        assert len(model_server.requests[-1].raw) < 2 * 24 * 1024

    async def test_arguments_and_their_edit_are_approved_and_run_whole(self, serve, model_server, text):
        got = []

        @tool(read_only=True)
        async def note(text: str) -> None:
            got.append(text)

        @tool
        async def keep(text: str) -> None:
            got.append(text.removeprefix("Edited."))

        model_server.window = WINDOW
        script(model_server, call("note", text=text.sent), call("keep", text=text.sent), say("Done."))
        runs = await serve(Agent("a", model=MODEL, tools=[note, keep]))
        run = await runs.start("a", "Go.")
        request = await next_request(run)
        assert (await request.approve(arguments={"text": "Edited." + text.sent})).accepted

        result = await ended(runs, run, history=50_000)
        assert (result.ok, result.stats.context_overflows, len(got)) == (True, 0, 2)
        assert text.arrived(*got, request.arguments["text"], (await run.tool_calls())[1].arguments["text"])

    @pytest.mark.parametrize("typed", [False, True])
    async def test_an_answer_comes_back_whole_and_the_run_can_go_on(self, serve, model_server, text, typed):
        class Report(BaseModel):
            body: str

        model_server.window = WINDOW
        report = json.dumps({"body": text.sent})
        script(model_server, say(report if typed else text.sent), say('{"body": ""}'))
        agent = Agent("a", model=MODEL, output=Report if typed else None)
        runs = await serve(agent)
        run = await runs.start(agent, "Go.")

        result = await ended(runs, run, history=300_000)
        assert text.arrived(result.outcome.output.body if typed else result.text)
        plain = await runs.client.get_workflow_handle(run.id).result()
        assert plain.get("truncated", False) == (len(text.sent) > len(BIG))
        assert (await (await runs.resume(run.id, "More.")).result()).ok


async def test_a_task_larger_than_the_window_fails_and_says_what_to_do(serve, model_server):
    model_server.window = WINDOW
    runs = await serve(Agent("a", model=MODEL))

    error = (await ended(runs, await runs.start("a", BIG))).outcome.error

    assert (error.kind, model_server.count) == ("context_overflow", 2)
    assert all(words in error.message for words in ("maximum context length is 128000", "Shorten the task"))


async def test_steering_larger_than_the_window_is_cut_and_the_model_is_told(serve, model_server):
    model_server.window = WINDOW
    script(model_server, call("save", text=""), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[save]))
    run = await runs.start("a", "Go.")
    request = await next_request(run)
    await run.steer(f"First. {BIG} Last.")
    await request.approve()

    assert (await ended(runs, run)).ok
    heard = model_server.requests[-1].last_text
    assert (heard[:6], heard[-5:], "characters left out" in heard) == ("First.", "Last.", True)


async def test_a_plain_temporal_client_is_refused_above_the_payload_limit(
    serve, model_server, client, task_queue
):
    await serve(Agent("a", model=MODEL))

    async def start(task):
        options = {"id": f"{task_queue}-{len(task)}", "task_queue": task_queue}
        return await client.execute_workflow("AgentRun", {"agent": "a", "task": task}, **options)

    with pytest.raises(RPCError, match=r"size exceeds limit|larger than max"):
        await start(BIG)
    with pytest.raises(WorkflowFailureError) as failure:
        await start(BIG[:1_600_000])
    assert "at most 1,500,000 bytes" in failure.value.cause.message
    assert (await start(ODD + BIG[:1_400_000]))["outcome"]["kind"] == "done"
    assert (model_server.count, model_server.requests[0].last_text[:5]) == (1, MENDED)


async def test_past_the_limit_input_is_refused_and_a_result_says_what_it_lost(serve, model_server):
    beyond = "x" * (MAX_TEXT + 1)

    @tool(read_only=True)
    async def get() -> str:
        return beyond

    script(model_server, call("get"), call("save", text=beyond), call("save", text=""), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[get, save]))
    with pytest.raises(InvalidInput, match=f"task.*at most {MAX_TEXT} characters"):
        await runs.start("a", beyond)
    assert await runs.list() == []
    run = await runs.start("a", "Go.")
    request = await next_request(run)
    with pytest.raises(InvalidInput, match=f"text.*at most {MAX_TEXT} characters"):
        await run.steer(beyond)
    edit = await request.approve(arguments={"text": beyond})
    assert (edit.accepted, f"longer than {MAX_TEXT:,}" in edit.reason) == (False, True)
    await request.deny()

    assert (await ended(runs, run)).ok
    got, refused, _ = await run.tool_calls()
    assert f"at most {MAX_TEXT:,}" in got.result
    assert (refused.status, f"longer than {MAX_TEXT:,}" in refused.result) == ("invalid", True)
