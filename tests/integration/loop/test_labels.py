"""A label never changes once set."""

import asyncio

import pytest
from temporalio.client import WorkflowFailureError

from outlast import Agent, InvalidInput, RunNotFound, Runs, tool
from outlast.store import RunFilter
from support import MODEL, call, kinds, next_request, reaches, say, turns

ACME, OTHER = {"tenant": "acme"}, {"tenant": "other"}
CHANGED = 'another value for the label "tenant"'


@tool
async def pay() -> None: ...


def steer(labels):
    given = {"agent": "a", "task": "Secret.", "labels": labels}
    return {"text": "Secret.", "message_id": str(labels), "input": given}


async def test_an_ended_run_and_its_forks_gain_labels_and_change_none(
    serve, client, task_queue, model_server
):
    runs = await serve(Agent("a", model=MODEL))
    await (run := await runs.start("a", "Hello.")).result()
    assert (await (await runs.send("a", "Again.", id=run.id, labels=ACME)).result()).ok
    before, early = await run.info(), {"fork": {"run_id": run.id, "turn": 1}}

    with pytest.raises(InvalidInput, match=CHANGED) as refusal:
        await runs.send("a", "Secret.", id=run.id, labels=OTHER)
    assert "acme" not in str(refusal.value)
    with pytest.raises(InvalidInput, match=CHANGED):
        await runs.fork(run.id, turn=1, labels=OTHER)
    for run_id, given in [
        (run.id, {"resume": True}),
        (run.id, {"agent": "a", "task": "Secret.", "message_id": "m"}),
        (f"{run.id}-moved", early),
    ]:
        with pytest.raises(WorkflowFailureError) as failure:
            await client.execute_workflow(
                "AgentRun", {**given, "labels": OTHER}, id=run_id, task_queue=task_queue
            )
        assert CHANGED in failure.value.cause.message

    assert (await run.info(), model_server.count) == (before, 2)
    with pytest.raises(RunNotFound):
        await runs.store.info(f"{run.id}-moved")
    # The turn that it is forked at is from before the run had its tenant.
    given = {**early, "labels": {"try": "2"}}
    await client.execute_workflow("AgentRun", given, id=f"{run.id}-fork", task_queue=task_queue)
    assert (await runs.store.info(f"{run.id}-fork")).labels == {**ACME, "try": "2"}


async def test_a_live_run_and_its_sub_agent_refuse_a_message_for_another_tenant(serve, client, model_server):
    lead, work = turns(call("helper", task="Work."), say("Done.")), turns(call("pay"), say("Paid."))
    model_server.respond = lambda request: (lead if "helper" in request.tool_names else work)(request)
    runs = await serve(Agent("a", model=MODEL, subagents=[Agent("helper", model=MODEL, tools=[pay])]))
    request = await next_request(run := await runs.start("a", "Lead.", labels=ACME))

    for agent, run_id in (("a", run.id), ("helper", request.run_id)):
        with pytest.raises(InvalidInput, match=CHANGED):
            await runs.send(agent, "Secret.", id=run_id, labels=OTHER)
        ack = await client.get_workflow_handle(run_id).execute_update("steer", steer(OTHER))
        assert (ack["accepted"], CHANGED in ack["reason"]) == (False, True)

    await request.approve()
    assert (await run.result()).ok
    assert "Secret" not in str(await runs.store.entries(run.id))
    assert not any(b"Secret" in each.raw for each in model_server.requests)
    assert [info.labels for info in await runs.store.runs(RunFilter(root=run.id))] == [ACME]


@pytest.mark.parametrize("raw", [False, True])
async def test_a_queued_run_keeps_its_labels(serve, client, task_queue, store_url, raw):
    early = Runs(client, store=store_url, task_queue=task_queue)
    if raw:
        given = {"agent": "a", "task": "Hello.", "labels": ACME}
        await client.start_workflow("AgentRun", given, id=task_queue, task_queue=task_queue)
    else:
        await early.send("a", "Hello.", id=task_queue, labels=ACME)

    with pytest.raises(InvalidInput, match=CHANGED):
        await early.send("a", "Secret.", id=task_queue, labels=OTHER)
    run = await early.send("a", "More.", id=task_queue)
    assert ((info := await run.info()).labels, info.task) == (ACME, "Hello." if raw else "")

    runs = await serve(Agent("a", model=MODEL))
    assert (await run.result()).ok
    assert "More." in [entry.text for entry in await kinds(runs, run, "steer")]
    assert "Secret" not in str(await runs.store.entries(run.id))
    early.store.close()


async def test_of_two_tenants_that_send_to_a_new_id_at_once_one_is_refused(serve, task_queue):
    runs = await serve(Agent("a", model=MODEL))
    sends = (runs.send("a", "Hello.", id=task_queue, labels=labels) for labels in (ACME, OTHER))
    sent = await asyncio.gather(*sends, return_exceptions=True)

    (winner,) = [n for n, each in enumerate(sent) if not isinstance(each, InvalidInput)]
    await reaches(runs, sent[winner], "ended")
    assert (await sent[winner].info()).labels == (ACME, OTHER)[winner]
