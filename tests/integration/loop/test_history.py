"""History holds decisions, stays small and replays."""

import asyncio
import json
import subprocess

import pytest
from temporalio.worker import Replayer

from outlast import Agent, Budget, OutlastPlugin, tool
from outlast.embedded import find_temporal
from support import MODEL, call, eventually, histories, kinds, next_request, say, turns
from support.sizes import sized


@tool(read_only=True)
async def page(n: int) -> str:
    return f"RESULT-{n:06} ".ljust(4096, "x")


@tool
async def pay(memo: str = "") -> str:
    return "Paid."


@pytest.mark.timeout(400)
@pytest.mark.long
async def test_many_turns_finish_with_little_history_and_no_content_in_it(serve, model_server, client):
    model_server.keep_requests, length = False, sized(100, 1000)
    model_server.respond = lambda _: call("page", n=n) if (n := model_server.count) < length else say("Read.")
    agent = Agent("a", model=MODEL, tools=[page], budget=Budget(turns=2000), context_window=10_000_000)
    runs = await serve(agent, rollover_events=sized(500, 1000))

    run = await runs.start("a", "Read.")
    result = await run.result()

    assert (result.ok, result.outcome.turns) == (True, length)
    chain = await histories(client, run.id)
    recorded = b"".join(event.SerializeToString() for history in chain for event in history.events)
    assert len(chain) > 1
    assert len(recorded) <= 3 * 1024 * length
    assert b"RESULT-" not in recorded
    assert model_server.api_key.encode() not in recorded


async def test_a_rollover_loses_no_request_signal_or_pause_and_replays(serve, model_server, client):
    model_server.respond = turns(call("page", n=1), call("pay"), call("page", n=2), say("Done."))
    agent = Agent("a", model=MODEL, tools=[page, pay], budget=Budget(deadline=3600))
    runs = await serve(agent, rollover_events=12)
    run = await runs.start("a", "Go.")
    request = await next_request(run)

    await run.pause()
    for n in range(30):
        await run.steer(f"Note {n}.")
    assert (await request.approve()).accepted
    assert await kinds(runs, run, "dispatch") == (await kinds(runs, run, "dispatch"))[:1]
    await run.unpause()

    assert (await run.result()).outcome.turns == model_server.count == 4
    said = [message["content"] for message in model_server.requests[-1].messages if message["role"] == "user"]
    assert "".join(said) == "Go." + "".join(f"Note {n}." for n in range(30))
    chain = await histories(client, run.id)
    assert len(chain) > 3
    for history in chain:
        await Replayer(workflows=[], plugins=[OutlastPlugin()]).replay_workflow(history)


async def test_a_request_is_capped_in_history_and_whole_in_the_store(serve, model_server, client):
    model_server.respond = turns(call("pay", memo="m" * 100_000), say("Done."))
    run = await (await serve(Agent("a", model=MODEL, tools=[pay]))).start("a", "Pay.")
    request, handle = await next_request(run), client.get_workflow_handle(run.id)

    async def pending():
        return (await handle.query("status"))["pending"]

    (capped,) = await eventually(pending)

    assert capped["truncated"]
    assert len(capped["arguments"]["memo"]) < 10_000 < len(request.arguments["memo"])


async def test_the_stock_temporal_command_drives_runs_with_json_alone(
    serve, model_server, temporal_server, task_queue
):
    model_server.respond = turns(call("pay", memo="rent"), say("Done."))
    await serve(Agent("a", model=MODEL, tools=[pay]))

    async def temporal(verb, run, *args):
        command = [find_temporal(), "workflow", verb, "-w", f"{task_queue}-{run}", *args, "-o", "json"]
        done = await asyncio.to_thread(
            subprocess.run, [*command, "--address", temporal_server.address], capture_output=True, check=True
        )
        return json.loads(done.stdout or "null")

    async def waiting():
        (status,) = (await temporal("query", "one", "--name", "status"))["queryResult"]
        return status["state"] == "waiting" and status

    for run in ("one", "two"):
        await temporal(
            "start", run, "--type", "AgentRun", "-t", task_queue, "-i", '{"agent": "a", "task": "Pay."}'
        )
    status = await eventually(waiting)
    assert set(status) == {"state", "turns", "usage", "cost_usd", "pending", "why"}
    (request,) = status["pending"]
    assert (request["kind"], request["tool"], request["arguments"]) == ("approval", "pay", {"memo": "rent"})
    decision = json.dumps({"request_id": request["request_id"], "decision": "approve", "by": "ada"})
    await temporal("signal", "one", "--name", "decide", "-i", decision)
    await temporal("signal", "two", "--name", "cancel")

    one, two = [(await temporal("result", run))["result"] for run in ("one", "two")]
    assert set(one) == {"run_id", "outcome", "remembered", "stats"}
    assert (one["outcome"]["kind"], one["outcome"]["verified"], two["outcome"]["kind"]) == (
        "done",
        None,
        "cancelled",
    )
