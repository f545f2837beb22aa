"""Decisions that Temporal took before their request expired, while no worker was up to read them."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import NamedTuple

from temporalio import activity
from temporalio.api.enums.v1 import PendingWorkflowTaskState

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.screening import screen_signal
from outlast.base.errors import InvalidInput
from outlast.core.log import entries as e
from outlast.core.protocol.signals import Decision
from outlast.executions import describe, payload_of
from outlast.store import Store
from outlast.store.payloads import is_sealed

_STARTED = PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED


class _Sent(NamedTuple):
    """`screened` is the run whose hooks have seen it, if any have."""

    at: datetime
    decision: Decision
    screened: str | None
    sealed: bool


async def decisions_in_time(attempt: Attempt, now: datetime) -> list[Decision]:
    """Those for the requests that are overdue, oldest first. Only history says when a signal was sent."""
    store = attempt.worker.store
    overdue = await attempt.peek(
        lambda state: {id: each.expires_at for id, each in state.requests.items() if each.expires_at <= now}
    )
    if not overdue:
        return []
    refusals = [
        each
        for each in await store.entries(attempt.run_id, kinds=["ignored_signal"])
        if isinstance(each, e.Ignored)
    ]

    def counts(at: datetime, request_id: str) -> bool:
        # A closed server's refusal keeps no payload, and stands when the server is opened.
        refused = any(
            each.at > at and (request_id in each.payload or (each.signal, each.payload) == ("decide", "null"))
            for each in refusals
        )
        return request_id in overdue and at < overdue[request_id] and not refused

    # A sub-agent's request can be decided through any run above it.
    above = await store.heads_above(attempt.run_id)
    for run_id in above:
        await _wait_for_buffered(run_id, max(overdue.values()))
    found = [
        sent
        for run_id in (attempt.run_id, *above)
        async for sent in _sent_to(store, run_id)
        if counts(sent.at, sent.decision.request_id)
    ]
    passed = []
    for _, each, screened, was_sealed in sorted(found, key=lambda sent: sent.at):
        with contextlib.suppress(InvalidInput):
            done = screened == attempt.run_id
            left, blocked = (not done and await screen_signal(attempt, each, was_sealed=was_sealed)) or (
                each,
                None,
            )
            passed += [left] if isinstance(left, Decision) and blocked is None else []
    return passed


async def _wait_for_buffered(run_id: str, before: datetime) -> None:
    """Temporal keeps signals out of history while a workflow task is out, even one whose worker has gone."""
    while described := await describe(activity.client(), run_id):
        task = described.raw_description.pending_workflow_task
        if task.state != _STARTED or task.started_time.ToDatetime(UTC) >= before:
            return
        await asyncio.sleep(0.2)


async def _sent_to(store: Store, run_id: str) -> AsyncIterator[_Sent]:
    client = activity.client()
    async for event in client.get_workflow_handle(run_id).fetch_history_events():
        if (signal := event.workflow_execution_signaled_event_attributes).signal_name == "decide":
            # A malformed signal is refused, with its reason, when the workflow hands it over.
            with contextlib.suppress(InvalidInput):
                payload = await payload_of(client, run_id, signal.input)
                value, screened, blocked = await store.unpack(run_id, payload)
                if blocked is None:
                    at, given = event.event_time.ToDatetime(UTC), Decision.parse(value, "The decision")
                    yield _Sent(at, given, run_id if screened else None, is_sealed(payload))
