"""Saved histories replay on today's workflow, so a change cannot strand a waiting run.

`OUTLAST_SAVE_HISTORIES=1 pytest tests/replay` saves the histories that are missing. Never replace one
that a release wrote.
"""

import asyncio
import gzip
import json
import os
import re
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer

from outlast import Agent, Budget, NotReady, OutlastPlugin, Policy, tool
from support import MODEL, call, calls, error, eventually, histories, next_request, reaches, say, turns

SAVED = Path(__file__).with_name("histories")


@tool(read_only=True, quick=True)
async def look() -> str:
    return "Seen."


@tool(read_only=True)
async def job() -> None:
    raise NotReady(retry_in=3600)


@tool
async def pay() -> str:
    return "Paid."


async def decide_and_steer(runs, run):
    request = await next_request(run)
    await run.pause()
    await run.steer("Be brief.")
    await runs.client.get_workflow_handle(run.id).signal("decide", "malformed")
    await request.approve()
    await run.unpause()


async def wake_and_cancel(runs, run):
    await reaches(runs, run, "sleep")
    await run.wake()
    await reaches(runs, run, "sleep", 2)
    await run.cancel()


async def cancel_in_temporal(runs, run):
    await reaches(runs, run, "model_call")
    await runs.client.get_workflow_handle(run.id).cancel()


async def approve(runs, run):
    await (await next_request(run)).approve()


async def leave_waiting(runs, run):
    async def pending():
        return (await runs.client.get_workflow_handle(run.id).query("status"))["pending"]

    await eventually(pending)


def delegating(request):
    first = call("helper", task="Pay.") if "helper" in request.tool_names else call("pay")
    return turns(first, say("Done."))(request)


PAYING = turns(calls(call("look"), call("pay")), say("Done."))
# Each as (the model, the run's options, what a person does, the outcome).
STORIES = {
    "done": (PAYING, {}, decide_and_steer, "done"),
    "expired": (PAYING, {"policy": Policy(request_timeout=0.2)}, None, "done"),
    "out_of_turns": (turns(call("look")), {"budget": Budget(turns=2)}, None, "budget_exhausted"),
    "deadline": (PAYING, {"budget": Budget(deadline=1)}, None, "budget_exhausted"),
    "stuck": (turns(call("look")), {}, None, "stuck"),
    "cancelled": (turns(call("job")), {}, wake_and_cancel, "cancelled"),
    "cancelled_in_temporal": (turns(say("Half", hang=True)), {}, cancel_in_temporal, "cancelled"),
    "failed": (turns(error(401, "No")), {}, None, "failed"),
    "tree": (delegating, {}, approve, "done"),
    "waiting": (PAYING, {"budget": Budget(deadline=86400)}, leave_waiting, None),
}


def replayer():
    return Replayer(workflows=[], plugins=[OutlastPlugin()])


@pytest.mark.parametrize("story", STORIES)
async def test_the_saved_histories_replay(story):
    for each in json.loads(gzip.decompress((SAVED / f"{story}.json.gz").read_bytes())):
        history = WorkflowHistory.from_json(each["id"], each["history"])
        assert (await replayer().replay_workflow(history)).replay_failure is None


@pytest.mark.skipif(not os.environ.get("OUTLAST_SAVE_HISTORIES"), reason="OUTLAST_SAVE_HISTORIES is not set")
@pytest.mark.parametrize("story", [story for story in STORIES if not (SAVED / f"{story}.json.gz").exists()])
async def test_a_missing_history_is_saved(serve, model_server, client, story):
    model_server.respond, options, person, kind = STORIES[story]
    helper = Agent("helper", model=MODEL, tools=[pay])
    agent = Agent("a", model=MODEL, tools=[look, job, pay], subagents=[helper], checks=[lambda: True])
    runs = await serve(agent, rollover_events=30)
    run = await runs.start("a", "Go.", id=story, **options)
    await (person(runs, run) if person else asyncio.sleep(0))
    assert kind is None or (await run.result()).outcome.kind == kind

    ids = [run.id, *(info.run_id for info in await runs.list(root=run.id))]
    saved = [
        {"id": each, "history": one.to_json_dict()} for each in ids for one in await histories(client, each)
    ]
    # Identities name the machine that made the history, and so do stack traces.
    text = re.sub(
        r'"(identity|name|stackTrace)": "(\d+@|  File )(\\.|[^"\\])*"', r'"\1": "worker"', json.dumps(saved)
    )
    SAVED.mkdir(exist_ok=True)
    (SAVED / f"{story}.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
