"""A local step commits, its workflow task is lost, and the workflow rolls over before it asks again."""

from dataclasses import replace

from temporalio.testing import ActivityEnvironment

from outlast import Agent, Policy, tool
from outlast.activities import WorkerContext, activities_of
from outlast.core.log import entries as e
from outlast.core.protocol.steps import Begin, CallModel, CallResult, RunCall, mark_of, to_payload
from outlast.models import connections
from outlast.store import Store
from support import MODEL, call


@tool(read_only=True, quick=True)
async def look() -> str:
    return "Seen."


async def test_the_next_execution_finds_the_step_and_any_decision_since(store_url, model_server, client):
    store, environment = Store(store_url), ActivityEnvironment(client)

    async def take(step, execution, run_id, **options):
        agent = Agent("a", model=MODEL, tools=[look], **options)
        host = WorkerContext([agent], store=store, deps=None, rollover_events=10)
        activities = {
            getattr(each, "__temporal_activity_definition").name: each for each in activities_of(host)
        }
        environment.info = replace(environment.info, workflow_id=run_id, workflow_run_id=execution)
        payload = {**to_payload(step), "segment": 1, "mark": mark_of(execution)}
        async with connections():
            done = await environment.run(activities[step.activity], payload)
        await host.steps.cancel_all()
        return step.returns.model_validate(done)

    model_server.script(call("look"))
    step = RunCall(call=1, tries=0)
    for run_id in ("plain", "asked"):
        await take(Begin(execution="first", payload='{"agent": "a", "task": "Go."}'), "first", run_id)
        await take(CallModel(n=1), "first", run_id)

    assert await take(step, "first", "plain") == await take(step, "second", "plain") == CallResult()
    assert len(await store.entries("plain", kinds=["dispatch"])) == 1

    asked = await take(step, "first", "asked", policy=Policy(ask=["tool:look"]))
    assert await take(step, "second", "asked") == asked
    decision = e.Decided(request_id=asked.request.request_id, call=1, decision="approve")
    await store.journal.transact("asked", lambda tx: tx.append(decision))
    assert await take(step, "second", "asked") == CallResult(retry_in=0)
    store.close()
