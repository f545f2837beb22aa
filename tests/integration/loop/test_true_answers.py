"""A client is told the truth about what it asked for, whatever is down or busy."""

import asyncio
from datetime import UTC, datetime

import pytest
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueRequest
from temporalio.client import Client, Interceptor, OutboundInterceptor, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from outlast import Agent, Policy, RunExists, Runs, Unconfirmed
from outlast.store.errors import StoreUnavailable
from outlast.testing import ScriptedModel, call
from support import eventually, kinds, next_request

LOST = RPCError("The connection broke.", RPCStatusCode.UNAVAILABLE, b"")


def payer(ledger, count=1, name="a", **options):
    async def pay(cents: int) -> None:
        ledger.append(cents)

    model = ScriptedModel([call("pay", cents=cents) for cents in range(count)], "Done.")
    return Agent(name, model=model, tools=[pay], **options)


class LosesAnswers(Interceptor):
    def intercept_client(self, next):
        class Outbound(OutboundInterceptor):
            async def start_workflow(self, input):
                await self.next.start_workflow(input)
                raise LOST

            async def signal_workflow(self, input):
                await self.next.signal_workflow(input)
                raise LOST

        return Outbound(next)


async def test_a_run_that_has_started_is_returned_though_the_store_is_down(serve, monkeypatch):
    runs = await serve(Agent("a", model=ScriptedModel("Hi.")))
    await serve.stop()

    async def down(*_):
        raise StoreUnavailable(None, None, OSError("down"))

    with monkeypatch.context() as patch:
        patch.setattr(runs.store, "enqueue", down)
        run = await runs.start("a", "Go.")

    assert (await run.status()).state == "working"
    await serve(Agent("a", model=ScriptedModel("Hi.")))
    assert (await run.result()).text == "Hi."


async def test_an_error_that_leaves_it_open_names_the_run_and_a_retry_does_nothing_twice(serve, task_queue):
    runs = await serve(payer([]))
    client = Client(runs.client.service_client, interceptors=[LosesAnswers()])
    flaky = Runs(client, store=runs.store, task_queue=task_queue)

    with pytest.raises(Unconfirmed) as started:
        await flaky.start("a", "Go.")
    run_id = started.value.run_id
    with pytest.raises(RunExists):
        await runs.start("a", "Go.", id=run_id)
    with pytest.raises(Unconfirmed, match=run_id) as sent:
        await flaky.send("a", "Hello?", id=run_id)
    run = await runs.send("a", "Hello?", id=run_id, message_id=sent.value.message_id)
    with pytest.raises(Unconfirmed, match=run_id):
        await (await flaky.get(run_id)).cancel()

    assert (await run.result()).outcome.kind == "cancelled"
    assert [each.text for each in await kinds(runs, run, "steer")] == ["Hello?"]


async def test_sixty_decisions_at_once_each_get_a_true_answer(serve, patient_deciders, monkeypatch):
    execute, in_flight = WorkflowHandle.execute_update, [0]

    async def counted(*arguments, **options):
        in_flight.append(in_flight[-1] + 1)
        try:
            return await execute(*arguments, **options)
        finally:
            in_flight.append(in_flight[-1] - 1)

    monkeypatch.setattr(WorkflowHandle, "execute_update", counted)
    runs = await serve(payer(ledger := [], 30))
    run = await runs.start("a", "Go.")
    await next_request(run)
    requests = await runs.inbox()

    pairs = await asyncio.gather(
        *(asyncio.gather(each.approve(by="x"), each.deny(by="y")) for each in requests)
    )

    assert (await run.result()).ok
    assert [(yes.accepted + no.accepted, yes.queued or no.queued) for yes, no in pairs] == [(1, False)] * 30
    approved = [
        each.arguments["cents"] for each, (yes, _) in zip(requests, pairs, strict=True) if yes.accepted
    ]
    assert sorted(ledger) == sorted(approved)
    # Temporal refuses more, and each refusal costs a back-off.
    assert max(in_flight) <= 10


async def is_idle(handle):
    sent = [each async for each in handle.fetch_history_events()]
    reported = any(each.HasField("external_workflow_execution_signaled_event_attributes") for each in sent)
    return reported and sent[-1].HasField("workflow_task_completed_event_attributes")


async def test_with_no_worker_a_decision_counts_if_it_was_sent_before_expiry(serve, task_queue):
    ledger, policy = [], Policy(request_timeout=8)
    lead = Agent(
        "lead",
        model=ScriptedModel(call("helper", task="Pay."), "Done."),
        subagents=[payer(ledger, name="helper", policy=policy)],
    )
    agents = payer(ledger, policy=policy), lead
    runs = await serve(*agents)
    started = [await runs.start(name, "Go.") for name in ("a", "a", "lead", "a", "lead")]
    requests = [await next_request(run) for run in started]
    await eventually(lambda: is_idle(runs.client.get_workflow_handle(requests[2].run_id)))
    await serve.stop()

    async def signal(n, **more):
        decision = {"request_id": requests[n].id, "decision": "approve", **more}
        await runs.client.get_workflow_handle(started[n].id).signal("decide", decision)

    # A worker that takes a workflow task and dies keeps the signals that follow out of history for a while.
    await runs.client.get_workflow_handle(started[2].id).signal("$probe")
    poll = PollWorkflowTaskQueueRequest(namespace="default", task_queue=TaskQueue(name=task_queue))
    polling = asyncio.create_task(runs.client.workflow_service.poll_workflow_task_queue(poll))
    await asyncio.wait([polling], timeout=0.3)
    polling.cancel()
    await started[1].steer("Hurry.")
    await signal(1, arguments={"cents": "many"})
    await signal(1, arguments={"cents": 1})
    await signal(2, arguments={"cents": 2})
    assert (await requests[0].approve()).queued
    await asyncio.sleep((max(each.expires_at for each in requests) - datetime.now(UTC)).total_seconds() + 0.1)
    await signal(3, arguments={"cents": 3})
    await signal(4, arguments={"cents": 4})
    await serve(*agents)

    assert [(await run.result()).ok for run in started] == [True] * 5
    assert sorted(ledger) == [0, 1, 2]
