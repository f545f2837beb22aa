"""Cancelling, pausing and steering."""

import asyncio
import threading

import pytest
from temporalio.client import WorkflowExecutionStatus

from outlast import Agent, Cancelled, Policy, RunEnded, tool
from support import MODEL, call, calls, error, eventually, kinds, next_request, reaches, say, turns


@tool
async def pay() -> str:
    return "Paid."


async def first_text(run):
    async for event in run.events():
        if event.kind == "text":
            return event.text
    return None


@pytest.mark.parametrize("door", ["signal", "temporal"])
async def test_a_cancel_closes_the_stream_and_keeps_its_text(serve, model_server, client, door):
    model_server.script(say("So far", hang=True))
    runs = await serve(Agent("a", model=MODEL))
    run = await runs.start("a", "Talk.")
    handle = client.get_workflow_handle(run.id)
    assert await first_text(run)

    await (run.cancel(by="ada") if door == "signal" else handle.cancel())
    result = await run.result()

    assert result.outcome == Cancelled(last_text="So far")
    assert not result.stats.usage_complete
    await eventually(lambda: model_server.closed == 1)
    assert model_server.count == 1
    status = WorkflowExecutionStatus.COMPLETED if door == "signal" else WorkflowExecutionStatus.CANCELED
    assert (await handle.describe()).status == status


async def test_a_cancel_keeps_finished_results_and_audits_a_late_one(serve, model_server):
    started, release = threading.Event(), threading.Event()

    @tool
    def slow() -> str:
        started.set()
        release.wait(30)
        return "Late."

    model_server.script(calls(call("pay"), call("slow"), call("pay")))
    runs = await serve(Agent("a", model=MODEL, tools=[pay, slow], policy=Policy(allow=["tool:*"])))
    run = await runs.start("a", "Go.")
    await eventually(started.is_set)

    await run.cancel()
    result = await run.result()
    release.set()
    await reaches(runs, run, "late_result")

    assert (result.outcome.kind, result.outcome.tools_called, model_server.count) == ("cancelled", 2, 1)
    assert result.stats.usage_complete
    made = [(each.status, each.late_result) for each in await run.tool_calls()]
    assert made == [("ok", None), (None, "Late."), ("skipped", None)]


async def test_a_cancel_interrupts_an_async_read(serve, model_server):
    log = []

    @tool(read_only=True)
    async def wait() -> None:
        log.append("began")
        try:
            await asyncio.sleep(60)
        finally:
            log.append("stopped")

    model_server.script(call("wait"))
    runs = await serve(Agent("a", model=MODEL, tools=[wait]))
    run = await runs.start("a", "Go.")
    await eventually(lambda: log)
    await run.cancel()

    assert (await run.result()).outcome.kind == "cancelled"
    await eventually(lambda: log == ["began", "stopped"])


async def test_a_run_cancelled_at_once_makes_no_call(serve, model_server, client, task_queue):
    runs = await serve(Agent("a", model=MODEL))
    given = {"agent": "a", "task": "Go."}
    handle = await client.start_workflow(
        "AgentRun", given, id=task_queue, task_queue=task_queue, start_signal="cancel"
    )

    assert (await handle.result())["outcome"]["turns"] == model_server.count == 0
    assert (await (await runs.get(handle.id)).result()).outcome == Cancelled()


async def test_a_cancel_ends_a_wait_for_a_retry_and_withdraws_requests(serve, model_server):
    busy = error(429, "Slow down", headers={"retry-after": "600"})
    model_server.respond = lambda request: busy if request.last_text == "Retry." else call("pay")
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    retrying, waiting = await runs.start("a", "Retry."), await runs.start("a", "Pay.")
    await reaches(runs, retrying, "no_reply")
    assert "Slow down" in (await retrying.info()).retrying
    request = await next_request(waiting)

    for run in (retrying, waiting):
        await run.cancel()
        assert (await run.result()).outcome.kind == "cancelled"

    assert "withdrawn" in (await request.approve()).reason
    with pytest.raises(RunEnded):
        await waiting.steer("Hello?")


async def test_a_paused_run_does_nothing_until_it_is_unpaused(serve, model_server, client):
    model_server.respond = turns(call("pay"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    run = await runs.start("a", "Pay.")
    request = await next_request(run)

    await run.pause(by="ada")
    await run.steer("Be brief.", by="ada")
    assert (await request.approve()).accepted
    assert (await client.get_workflow_handle(run.id).query("status"))["state"] == "paused"
    assert ((await run.status()).state, await kinds(runs, run, "dispatch")) == ("paused", [])
    await run.unpause()

    assert (await run.result()).ok
    assert [message["role"] for message in model_server.requests[1].messages[-2:]] == ["tool", "user"]
    assert model_server.requests[1].last_text == "Be brief."


async def test_steering_during_the_last_turn_gets_another_turn(serve, model_server):
    steered = threading.Event()

    def respond(request):
        steered.wait(30)
        return say(f"Answer {request.turn}.")

    model_server.respond = respond
    runs = await serve(Agent("a", model=MODEL))
    run = await runs.start("a", "Go.")
    await reaches(runs, run, "model_call")
    await run.steer("And in French.")
    await reaches(runs, run, "steer")
    steered.set()

    assert (await run.result()).outcome.text == "Answer 1."
    assert model_server.requests[1].last_text == "And in French."


async def test_a_malformed_signal_changes_nothing_and_is_recorded(serve, model_server, client):
    model_server.respond = turns(call("pay"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    run = await runs.start("a", "Pay.")
    request, handle = await next_request(run), client.get_workflow_handle(run.id)
    bad = [
        ("decide", ["approve"], "JSON object"),
        ("decide", [], "request_id"),
        ("decide", [{"request_id": "req_0", "decision": "approve"}], "no request"),
        ("decide", [{"request_id": request.id, "decision": "retry"}], "approve or deny"),
        ("decide", [{"request_id": request.id, "decison": "approve"}], 'Did you mean "decision"'),
        ("cancel", [7], "JSON object"),
        ("cancel", [{}, {}], "one JSON value"),
        ("steer", [b"\xff"], "one JSON value"),
        ("steer", [{"text": " "}], "text"),
        ("unpause", [], "not paused"),
        ("deadline", [], "no signal"),
        ("cancle", [], 'Did you mean "cancel"'),
    ]

    for name, args, _ in bad:
        await handle.signal(name, args=args)
    answer = await handle.execute_update("decide", {"decision": "approve"})

    assert (answer["accepted"], "request_id" in answer["reason"]) == (False, True)
    ignored = await kinds(runs, run, "ignored_signal")
    assert [why for (*_, why), entry in zip(bad, ignored, strict=False) if why not in entry.reason] == []
    assert len(ignored) == len(bad) + 1
    assert (await request.approve()).accepted
    assert (await run.result()).ok
