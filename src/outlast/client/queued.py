"""What has been sent to a run and is not yet on its record. Only Temporal's history knows."""

import contextlib
from datetime import UTC, datetime

from pydantic import JsonValue
from temporalio.api.history.v1 import HistoryEvent
from temporalio.client import Client, WorkflowExecutionDescription

from outlast.base.errors import InvalidInput
from outlast.base.records import Record
from outlast.core.protocol.requests import Choice
from outlast.core.protocol.signals import SIGNALS, Decision, Signed
from outlast.core.protocol.steps import RecordSignals
from outlast.executions import describe, payload_of
from outlast.store import RunInfo, Store
from outlast.store.payloads import is_sealed


class Queued(Record):
    """A signal, or a `resume`, that waits for a worker. The last three fields are a decision's."""

    signal: str
    at: datetime
    by: str | None = None
    request_id: str | None = None
    decision: Choice | None = None
    arguments: dict[str, JsonValue] | None = None

    @classmethod
    def of(cls, signal: str, at: datetime, given: Signed) -> "Queued":
        return cls(signal=signal, at=at, **given.model_dump(include=set(cls.model_fields)))


async def queued_for(client: Client, store: Store, info: RunInfo) -> list[Queued]:
    """Oldest first, which is the order that they will count in."""
    described = await describe(client, info.run_id)
    if described is None or described.close_time:
        return []
    found = [Queued(signal="resume", at=described.start_time)] if _reopening(described, info) else []
    if not _is_behind(described, info):
        return found
    history = await client.get_workflow_handle(info.run_id, run_id=described.run_id).fetch_history()
    for event in _unrecorded(list(history.events)):
        signal = event.workflow_execution_signaled_event_attributes
        # A malformed signal will change nothing.
        with contextlib.suppress(InvalidInput, KeyError):
            payload = await payload_of(client, info.run_id, signal.input)
            given = SIGNALS[signal.signal_name].parse(
                (await store.unpack(info.run_id, payload)).value or {}, "It"
            )
            if isinstance(given, Decision) and is_sealed(payload):
                given = given.replace(arguments=None)
            found.append(Queued.of(signal.signal_name, event.event_time.ToDatetime(UTC), given))
    return found


async def may_have_queued(client: Client, store: Store, run_id: str) -> bool:
    """False only if all that has been sent to the run is on its record. It reads no history."""
    described = await describe(client, run_id)
    return (
        described is not None and not described.close_time and _is_behind(described, await store.info(run_id))
    )


def _reopening(described: WorkflowExecutionDescription, info: RunInfo) -> bool:
    return info.state == "ended" and info.execution != described.raw_info.first_run_id


def _is_behind(described: WorkflowExecutionDescription, info: RunInfo) -> bool:
    raw = described.raw_description
    recording = any(each.activity_type.name == RecordSignals.activity for each in raw.pending_activities)
    return recording or raw.HasField("pending_workflow_task") or not info.seq or _reopening(described, info)


def _unrecorded(events: list[HistoryEvent]) -> list[HistoryEvent]:
    """The signals that came after the last completed recording step was handed its own."""
    seen = 0
    for event in events:
        if scheduled := event.activity_task_completed_event_attributes.scheduled_event_id:
            step = events[scheduled - 1].activity_task_scheduled_event_attributes
            if step.activity_type.name == RecordSignals.activity:
                task = events[step.workflow_task_completed_event_id - 1]
                seen = task.workflow_task_completed_event_attributes.started_event_id
    return [each for each in events[seen:] if each.HasField("workflow_execution_signaled_event_attributes")]
