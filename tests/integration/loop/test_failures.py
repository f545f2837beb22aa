"""Runs that cannot start, and models that do not answer."""

import json

import pytest
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.client import WorkflowFailureError

from outlast import Agent, InvalidInput, ModelSettings, RunExists, RunNotFound, Runs, tool
from support import MODEL, call, error, eventually, kinds, next_request, say, turns


@tool
async def pay() -> str:
    return "Paid."


async def failure(client, task_queue, *args, run_id=None):
    with pytest.raises(WorkflowFailureError) as caught:
        await client.execute_workflow("AgentRun", args=args, id=run_id or task_queue, task_queue=task_queue)
    return caught.value.cause.details[0]["outcome"]["error"]


async def test_a_server_that_answers_401_gets_one_request(serve, model_server, client, task_queue):
    model_server.script(error(401, "Incorrect API key"))
    runs = await serve(Agent("a", model=MODEL))

    cause = await failure(client, task_queue, {"agent": "a", "task": "Go."})

    assert (cause["kind"], "Incorrect API key" in cause["message"], model_server.count) == ("auth", True, 1)
    assert (await (await runs.get(task_queue)).result()).outcome.error.model_dump() == cause


async def test_transient_errors_are_retried_when_the_server_says(serve, model_server):
    model_server.script(
        error(429, "Slow", headers={"retry-after": "1.5"}), say("Broken off", cut=True), say("Whole.")
    )
    runs = await serve(Agent("a", model=MODEL))
    run = await runs.start("a", "Go.")

    shown = ""
    async for event in run.events():
        shown = "" if event.kind == "text_reset" else shown + event.text if event.kind == "text" else shown
    result = await run.result()

    assert shown == result.outcome.text == "Whole."
    assert not result.stats.usage_complete
    (limited, _), asked = await kinds(runs, run, "no_reply"), await kinds(runs, run, "model_call")
    assert (asked[1].at - limited.at).total_seconds() >= 1.5


async def test_retries_end_when_the_patience_does(serve, model_server):
    model_server.script(error(503, "Down"))
    runs = await serve(Agent("a", model=MODEL, settings=ModelSettings(retry_for=1)))

    result = await (await runs.start("a", "Go.")).result()

    assert "Down" in result.outcome.error.message
    assert model_server.count > 1
    assert result.stats.usage_complete


async def test_bad_input_fails_at_once_with_the_cause(serve, model_server, client, task_queue):
    await serve(Agent("support", model=MODEL))
    good = {"agent": "support", "task": "Go."}
    bad = [
        ([{**good, "task": " "}], '"task" is empty'),
        ([{**good, "budget": {"usd": -1}}], "budget.usd"),
        ([{**good, "budget": {"deadline": -5}}], "budget.deadline"),
        ([{**good, "budgte": {}}], 'Did you mean "budget"'),
        ([{**good, "policy": {"deny": ["wirte:x"]}}], 'Did you mean "write"'),
        ([{**good, "context": json.loads("[" * 99 + "]" * 99)}], "nested"),
        (["Go."], "JSON object"),
        ([], "JSON object"),
        ([good, good], "one JSON value"),
        ([{**good, "agent": "suport"}], 'Did you mean "support"'),
    ]
    for args, why in bad:
        assert why in (await failure(client, task_queue, *args))["message"]
    assert model_server.count == 0


async def test_the_python_client_refuses_bad_input_before_it_starts_anything(serve):
    runs = await serve(Agent("a", model=MODEL))
    for task, options in [("", {}), ("Go.", {"id": "a\nb"}), ("Go.", {"budget": {"turns": -1}})]:
        with pytest.raises(InvalidInput):
            await runs.start("a", task, **options)
    with pytest.raises(RunNotFound):
        await runs.get("nothing")
    assert await runs.list() == []


async def test_a_used_id_is_refused_and_nothing_is_written(serve, client, task_queue):
    runs = await serve(Agent("a", model=MODEL))
    run = await runs.start("a", "Go.", id=task_queue)
    result, entries = await run.result(), await runs.store.entries(run.id)

    with pytest.raises(RunExists):
        await runs.start("a", "Again.", id=run.id)
    assert (await failure(client, task_queue, {"agent": "a", "task": "Again."}))["kind"] == "run_exists"

    assert await runs.store.entries(run.id) == entries
    assert await (await runs.get(run.id)).result() == result


async def test_a_caller_with_another_store_is_told(serve, client, task_queue, tmp_path):
    await serve(Agent("a", model=MODEL))
    elsewhere = Runs(client, store=f"sqlite:///{tmp_path}/other.db", task_queue=task_queue)
    assert (await (await elsewhere.start("a", "Go.")).result()).outcome.error.kind == "wrong_store"


async def test_a_worker_with_another_store_says_so_and_leaves_the_run_alone(
    serve, model_server, client, tmp_path
):
    model_server.respond = turns(call("pay"), say("Done."))
    agent = Agent("a", model=MODEL, tools=[pay])
    run = await (await serve(agent)).start("a", "Pay.")
    request, handle = await next_request(run), client.get_workflow_handle(run.id)

    async def complaint():
        pending = (await handle.describe()).raw_description.pending_activities
        return pending and pending[0].last_failure.message

    await serve(agent, store=f"sqlite:///{tmp_path}/other.db")
    await handle.signal("decide", {"request_id": request.id, "decision": "approve"})
    assert "another store" in await eventually(complaint)
    await serve(agent)

    assert ((await run.result()).ok, model_server.count) == (True, 2)


async def test_a_terminated_run_shows_as_such_and_leaves_the_inbox(serve, model_server, client):
    model_server.script(call("pay"))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    run = await runs.start("a", "Pay.")
    await next_request(run)

    await client.get_workflow_handle(run.id).terminate()

    assert await runs.inbox() == []
    assert (await run.result()).outcome.error.kind == "terminated"


async def test_a_reset_fails_and_points_to_fork(serve, model_server, client):
    model_server.script(call("pay"))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    run = await runs.start("a", "Pay.")
    await next_request(run)
    history = await client.get_workflow_handle(run.id).fetch_history()
    first = next(e for e in history.events if e.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)

    await client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=first.event_id,
            request_id=run.id,
        )
    )

    assert "fork" in (await run.result()).outcome.error.message
    assert model_server.count == 1


async def test_a_run_whose_agent_is_gone_can_still_be_cancelled(serve, model_server):
    model_server.script(call("pay"))
    run = await (await serve(Agent("a", model=MODEL, tools=[pay]))).start("a", "Pay.")
    request = await next_request(run)

    await serve(Agent("renamed", model=MODEL))
    await request.approve(remember=["tool:pay"])
    await run.cancel()

    assert (await run.result()).outcome.kind == "cancelled"


async def test_a_store_that_has_lost_the_awaited_request_fails_the_run(serve, model_server, client):
    model_server.script(call("pay"))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    run = await runs.start("a", "Pay.")
    request, handle = await next_request(run), client.get_workflow_handle(run.id)

    async def pending():
        return (await handle.query("status"))["pending"]

    await eventually(pending)
    await runs.store.database.write(lambda c: c.exec_driver_sql("DELETE FROM outlast_requests"))
    await request.approve()

    assert "restoring" in (await run.result()).outcome.error.message
