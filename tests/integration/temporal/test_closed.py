"""The embedded server is closed to a client that lacks the key in the data folder: here, the `stranger`."""

import contextlib
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueRequest
from temporalio.client import (
    Client,
    Schedule,
    ScheduleActionStartWorkflow,
    ScheduleSpec,
    WorkflowFailureError,
    WorkflowUpdateFailedError,
)
from temporalio.common import RawValue, RetryPolicy
from temporalio.converter import ActivitySerializationContext, WorkflowSerializationContext
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from outlast import Agent, Budget, OutlastPlugin, Policy, Runs, tool
from outlast.core.protocol.signals import SENT_AT
from outlast.embedded import DevServer, TemporalUnavailable, down, set_open, temporal_client
from outlast.embedded.access import Access
from outlast.embedded.encryption import client_options
from outlast.executions import closed
from outlast.testing import ScriptedModel, call
from support import WorkerProcess, eventually, kinds, next_request, reaches

PAID = []


@tool
async def refund(order: str) -> str:
    PAID.append(order)
    return "Refunded."


def clerk(**options):
    return Agent(
        "clerk",
        model=ScriptedModel(call("refund", order="SECRET"), "SECRET done."),
        tools=[refund],
        **options,
    )


@workflow.defn(sandboxed=False)
class Own:
    """A workflow of the user's own. Nothing serves its activity."""

    @workflow.run
    async def run(self, text: str) -> str:
        limit = timedelta(minutes=1)
        return await workflow.execute_activity("own", text, task_queue=text, start_to_close_timeout=limit)


@pytest.fixture(scope="module")
def shared_home(tmp_path_factory):
    home = tmp_path_factory.mktemp("closed")
    yield home
    DevServer(home / "temporal").kill()


@pytest.fixture
async def owner(shared_home, monkeypatch):
    PAID.clear()
    monkeypatch.setenv("OUTLAST_HOME", str(shared_home))
    async with temporal_client(keep=True) as client:
        set_open(client, False)
        yield client


@pytest.fixture
async def stranger(owner):
    return await Client.connect(owner.service_client.config.target_host)


@contextlib.asynccontextmanager
async def serving(client, queue, agent=None):
    """With no cache, each workflow task replays the whole history."""
    plugin = OutlastPlugin(agent or clerk())
    options = {"max_cached_workflows": 0, "graceful_shutdown_timeout": timedelta(milliseconds=100)}
    with contextlib.closing(plugin.store):
        async with Worker(client, task_queue=queue, workflows=[Own], plugins=[plugin], **options):
            yield Runs(client, store=plugin.store, task_queue=queue)


def approval(request):
    return {"request_id": request.request_id, "decision": "approve", "by": "stranger"}


async def is_refused(result):
    with pytest.raises((WorkflowFailureError, WorkflowUpdateFailedError)) as raised:
        await result
    assert "outlast worker --open" in raised.value.cause.message


async def test_a_stranger_cannot_read_or_direct_a_run(owner, stranger, task_queue):
    async with serving(owner, task_queue) as runs:
        run, other = [await runs.start("clerk", "SECRET task") for _ in range(2)]
        request, handle = await next_request(run), stranger.get_workflow_handle(run.id)
        await next_request(other)
        await other.pause()
        await reaches(runs, other, "pause")
        events = (await stranger.get_workflow_handle(other.id).fetch_history()).events
        (copied,) = [
            p for each in events for p in each.workflow_execution_signaled_event_attributes.input.payloads
        ]

        await handle.signal("decide", approval(request))
        await handle.signal("cancel")
        await handle.signal("pause", RawValue(copied))
        await handle.execute_update("pause", result_type=RawValue)
        await is_refused(handle.execute_update("decide", approval(request)))
        refusals = await reaches(runs, run, "ignored_signal", 4)
        assert ["outlast worker --open" in each.reason for each in refusals] == [True] * 4
        assert ((await run.status()).state, PAID) == ("waiting", [])
        for query in ("status", "__temporal_workflow_metadata"):
            answer = await handle.query(query, result_type=RawValue)
            assert answer.payload.metadata["encoding"] == b"binary/outlast"

        await request.approve(by="ada")
        assert ((await run.result()).ok, PAID) == (True, ["SECRET"])
        failed = await runs.start("SECRET-agent", "Go.")
        assert "SECRET-agent" in (await failed.result()).outcome.error.message
        for each in (run, failed):
            with contextlib.suppress(WorkflowFailureError):
                await owner.get_workflow_handle(each.id).result()
            history = await stranger.get_workflow_handle(each.id).fetch_history()
            assert b"SECRET" not in b"".join(event.SerializeToString() for event in history.events)


async def test_a_copy_of_the_owners_signal_or_resume_does_nothing(owner, stranger, task_queue):
    async def sent(run, attributes):
        events = (await stranger.get_workflow_handle(run.id).fetch_history()).events
        return [RawValue(p) for each in events for p in getattr(each, attributes).input.payloads]

    async with serving(owner, task_queue) as runs:
        request = await next_request(run := await runs.start("clerk", "Go."))
        await run.pause()
        await run.steer("Hurry.")
        await reaches(runs, run, "steer")
        pause, steer = await sent(run, "workflow_execution_signaled_event_attributes")
        for name, copy in [("unpause", pause), ("steer", steer)]:
            await stranger.get_workflow_handle(run.id).execute_update(name, copy, result_type=RawValue)
        assert ((await run.status()).state, len(await kinds(runs, run, "steer"))) == ("paused", 1)

        await request.deny()
        await run.cancel()
        await run.result()
        await (await runs.resume(run.id, "Again.")).result()
        (resume,) = await sent(run, "workflow_execution_started_event_attributes")
        await stranger.start_workflow("AgentRun", resume, id=run.id, task_queue=task_queue)
        await run.result()
        assert len(await kinds(runs, run, "started")) == 2


async def test_a_copy_does_nothing_without_an_id_or_after_pruning(owner, stranger, task_queue):
    options = {"id": task_queue, "task_queue": task_queue}
    own, strangers = owner.get_workflow_handle(task_queue), stranger.get_workflow_handle(task_queue)

    async def copy(attributes="workflow_execution_started_event_attributes"):
        events = (await strangers.fetch_history()).events
        return next(RawValue(p) for each in events for p in getattr(each, attributes).input.payloads)

    async def start(given):
        await stranger.start_workflow("AgentRun", given, **options)
        return await closed(owner, task_queue)

    async def steer(given):
        await strangers.execute_update("steer", given, result_type=RawValue)

    async with serving(owner, task_queue) as runs:
        await next_request(run := await runs.start("clerk", "Go.", id=task_queue))
        await own.signal("steer", {"text": "OLD"})
        await reaches(runs, run, "steer")
        first, old = await copy(), await copy("workflow_execution_signaled_event_attributes")
        await steer(old)
        assert len(await kinds(runs, run, "steer")) == 1
        await run.cancel()
        await own.result()
        await owner.execute_workflow(
            "AgentRun", {"resume": True}, start_signal="cancel", start_signal_args=[{}], **options
        )
        await start(resume := await copy())
        assert len(await kinds(runs, run, "started")) == 2

        assert (await runs.store.prune([run.id])).removed
        assert "was removed" in (await start(first)).message
        assert await runs.store.infos([run.id]) == {}

        await next_request(run := await runs.start("clerk", "Another task.", id=task_queue))
        await steer(old)
        (refusal,) = await kinds(runs, run, "ignored_signal")
        assert ("was removed" in refusal.reason, refusal.payload) == (True, "")
        await run.cancel()
        await own.result()
        assert "was removed" in (await start(resume)).message
        assert (len(await kinds(runs, run, "started")), await kinds(runs, run, "steer")) == (1, [])


async def test_a_stranger_starts_nothing(owner, stranger, task_queue):
    async with serving(owner, task_queue) as runs:
        run = await runs.start("clerk", "Go.")
        started = (await stranger.get_workflow_handle(run.id).fetch_history()).events[0]
        copied = RawValue(started.workflow_execution_started_event_attributes.input.payloads[0])
        # A retry has a `continued_run_id`, as a rollover has.
        retry = RetryPolicy(maximum_attempts=2, initial_interval=timedelta(milliseconds=1))
        for name, kind, given in [
            ("plain", "AgentRun", {"agent": "clerk", "task": "Go."}),
            ("carried", "AgentRun", {"$progress": {"begun": {"segment": 1}}}),
            (f"{run.id}-2027-01-01T00:00:00Z", "AgentRun", copied),
            ("own", "Own", "text"),
        ]:
            await is_refused(
                stranger.execute_workflow(kind, given, id=name, task_queue=task_queue, retry_policy=retry)
            )
        await stranger.start_workflow("AgentRun", id="bare", task_queue=task_queue)
        with pytest.raises(WorkflowFailureError):
            await owner.get_workflow_handle("bare").result()
        assert [each.run_id for each in await runs.list() if each.task_queue == task_queue] == [run.id]


async def test_a_strangers_result_for_an_activity_is_not_believed(owner, stranger, task_queue):
    async with serving(owner, task_queue):
        queue = f"{task_queue}-unserved"
        handle = await owner.start_workflow(Own.run, queue, id=task_queue, task_queue=task_queue)
        task = await stranger.workflow_service.poll_activity_task_queue(
            PollActivityTaskQueueRequest(namespace="default", task_queue=TaskQueue(name=queue))
        )
        assert queue.encode() not in task.input.SerializeToString()
        await stranger.get_async_activity_handle(task_token=task.task_token).complete("forged")
        await is_refused(handle.result())


async def test_a_strangers_decision_does_not_count_when_the_request_expires(owner, stranger, task_queue):
    async with serving(owner, task_queue, clerk(policy=Policy(request_timeout=2))) as runs:
        run = await runs.start("clerk", "Go.")
        request = await next_request(run)
        await stranger.get_workflow_handle(run.id).signal("decide", approval(request))
        await reaches(runs, run, "ignored_signal")
        await run.result()
        assert PAID == []


async def test_the_owner_can_send_and_the_runs_own_clock_needs_no_key(owner, task_queue):
    async with serving(owner, task_queue, clerk(budget=Budget(deadline=2))) as runs:
        run = await runs.send("clerk", "Go.", id=task_queue)

        assert (await run.result()).stats.stop_cause == "deadline"
        assert "deadline" not in [each.signal for each in await kinds(runs, run, "ignored_signal")]


async def test_a_run_that_a_stranger_terminates_with_details_is_recorded(owner, stranger, task_queue):
    async with serving(owner, task_queue) as runs:
        await next_request(run := await runs.start("clerk", "Go."))
        await stranger.get_workflow_handle(run.id).terminate("details")
        assert (await run.result()).outcome.kind == "failed"


async def test_the_owners_schedule_starts_runs(owner, task_queue):
    given = {"agent": "clerk", "task": "Go."}
    action = ScheduleActionStartWorkflow("AgentRun", given, id="nightly", task_queue=task_queue)
    async with serving(owner, task_queue) as runs:
        await owner.create_schedule("nightly", Schedule(action, ScheduleSpec()), trigger_immediately=True)

        async def waiting():
            return [each for each in await runs.inbox() if each.run_id.startswith("nightly-")]

        await eventually(waiting)


async def test_runs_outlast_opening_and_closing(owner, stranger, task_queue):
    async with serving(owner, task_queue) as runs:
        before = await runs.start("clerk", "Go.")
        await next_request(before)
        set_open(owner, True)
        given = {"agent": "clerk", "task": "Go."}
        handle = await stranger.start_workflow("AgentRun", given, id="during", task_queue=task_queue)
        during = await runs.get("during")
        await next_request(during)
        for run in (before, during):
            plain = stranger.get_workflow_handle(run.id)
            await plain.signal("pause")
            assert (await plain.execute_update("unpause", {"by": "bob"}))["accepted"]
            assert (await plain.query("status"))["state"] == "waiting"

        set_open(owner, False)
        await is_refused(handle.execute_update("decide", approval(await next_request(during))))
        for run in (before, during):
            await (await next_request(run)).approve(by="ada")
            assert (await run.result()).ok


async def test_a_run_that_waited_on_a_server_with_no_key_goes_on(owner, stranger, shared_home, task_queue):
    async with serving(stranger, task_queue) as runs:
        request = await next_request(await runs.start("clerk", "Go.", id="old"))
    folder = shared_home / "temporal"
    down()
    (folder / "key").unlink()
    # The `owner` fixture holds a lease, as a worker of the earlier release would.
    with pytest.raises(TemporalUnavailable, match="earlier release"):
        async with temporal_client():
            pass
    (folder / "leases").unlink()

    async with temporal_client() as client, serving(client, task_queue) as runs:
        await is_refused(stranger.get_workflow_handle("old").execute_update("decide", approval(request)))
        run = await runs.get("old")
        await (await next_request(run)).approve(by="ada")
        assert ((await run.result()).ok, PAID) == (True, ["SECRET"])


async def test_the_worker_command_opens_and_closes_the_server(owner, stranger, tmp_path, task_queue):
    (file := tmp_path / "agents.py").write_text(
        "from outlast import Agent\nfrom outlast.testing import ScriptedModel\n"
        "poet = Agent('poet', model=ScriptedModel('A poem.'))\n"
    )

    def run(name):
        given = {"agent": "poet", "task": "Go."}
        return stranger.execute_workflow("AgentRun", given, id=name, task_queue=f"{task_queue}-{name}")

    with WorkerProcess(file, f"{task_queue}-open", "--open"):
        assert (await run("open"))["outcome"]["text"] == "A poem."
    # The address that `temporal` commands need does not make it a server of the user's own.
    named = {"TEMPORAL_ADDRESS": stranger.service_client.config.target_host}
    with WorkerProcess(file, f"{task_queue}-shut", env=named):
        await is_refused(run("shut"))


async def test_a_payload_is_valid_only_where_it_was_written(tmp_path):
    (access := Access(tmp_path)).make_key()
    converter = client_options(access)["data_converter"]
    own, other = (converter.with_context(WorkflowSerializationContext("default", name)) for name in "ab")
    step = converter.with_context(ActivitySerializationContext("default", None, None, None, "a", None, False))
    (payload,) = await own.encode(["text"])
    assert await own.decode([payload]) == ["text"]
    cut = Payload(metadata=payload.metadata, data=payload.data[:5])
    later = Payload(metadata={**payload.metadata, SENT_AT: b"9" * 19}, data=payload.data)
    for reader, given in ((other, payload), (step, payload), (own, cut), (own, later)):
        with pytest.raises(ApplicationError, match="--open"):
            await reader.decode([given])
    assert (tmp_path / "key").stat().st_mode & 0o077 == 0
