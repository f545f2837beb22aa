"""Signals, put on record in the order that Temporal gave them. One changes the run only after that."""

import json
import re
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from outlast.base.text import clip
from outlast.core.protocol.signals import SENT_AT, SIGNALS, Ack
from outlast.core.protocol.steps import LATE_RESULT, MAX_PAYLOAD, PROBE, REQUESTS_BELOW, RecordSignals, Signal

from .control import Control, QueuedSignal
from .dispatch import Dispatcher, StepFailed

# Edited arguments are judged against the workspace. A payload that came through the store may hold some.
_EDITS = re.compile(r'"(arguments|\$parcel)"')
_BATCH = 100


class SignalHandlers:
    """Payloads stay unread here, so that a malformed one is answered and recorded instead of dropped."""

    def __init__(self) -> None:
        self.control = Control()
        self._recorded = self._signalled_at = 0
        self._updated = False

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        self._signalled_at = workflow.info().get_current_history_length()
        if name == REQUESTS_BELOW:
            self.control.take_report(json.loads(_payload(payloads) or "null"))
        elif name not in (PROBE, LATE_RESULT):
            self._receive(name, payloads)

    @workflow.update(dynamic=True)
    async def update(self, name: str, payloads: Sequence[RawValue]) -> dict[str, Any]:
        """Any signal can be sent as an update, which answers whether it was accepted."""
        queued, self._updated = self._receive(name, payloads), True
        await workflow.wait_condition(lambda: queued.ack is not None)
        return queued.ack.model_dump(mode="json") if queued.ack else {}

    @update.validator
    def check_update(self, name: str, payloads: Sequence[RawValue]) -> None:
        """The sender of a payload that the converter refuses could not read an answer, but can an error."""
        _read(payloads)

    async def hear_cancel(self) -> None:
        """Call this before a rollover, which would lose a Temporal cancel that the workflow has not seen.

        The SDK runs what a signal unblocks before it delivers a cancel from the same workflow task.
        """
        signalled = self._signalled_at == workflow.info().get_current_history_length()
        if signalled and workflow.patched("hear-cancel"):
            await workflow.sleep(timedelta(milliseconds=1))

    def _receive(self, name: str, payloads: Sequence[RawValue]) -> QueuedSignal:
        stamp = payloads[0].payload.metadata.get(SENT_AT, b"") if payloads else b""
        sent_at = stamp[:20].decode(errors="replace")
        return self.control.post(
            Signal(name=clip(name, 80), payload=_payload(payloads), known=name in SIGNALS, sent_at=sent_at)
        )

    async def record_signals(self, steps: Dispatcher) -> None:
        """Record signals in batches, for as long as the workflow lives."""
        control = self.control
        # A local step may be taken again, with what history has by then. That is the same for a signal
        # which came with the start, but an update may be gone, and a timer may have come first.
        local = steps.begun.sent and len(control.queue) == 1 and not self._updated
        while True:
            await workflow.wait_condition(lambda: bool(control.queue))
            batch = _batch(control.queue)
            if control.error is None or (steps.begun.segment and workflow.patched("record-after-failure")):
                await self._record(steps, batch, local=local)
            local = False
            for queued in batch:
                queued.ack = queued.ack or Ack(accepted=False, reason="The run has failed.")
            del control.queue[: len(batch)]

    async def _record(self, steps: Dispatcher, batch: list[QueuedSignal], *, local: bool) -> None:
        signals = tuple(queued.signal for queued in batch)
        edits = any(each.name == "decide" and _EDITS.search(each.payload or "") for each in signals)
        awaited = next((request.request_id for request in self.control.requests), None)
        step = RecordSignals(n=self._recorded, now=workflow.now(), signals=signals, awaited=awaited)
        try:
            results = await steps.take(step, local=local, summary=signals[0].name, prefer_host=edits)
        except StepFailed as failure:
            self.control.fail(failure.error)
            return
        self._recorded += len(batch)
        for queued, result in zip(batch, results.notes, strict=True):
            queued.ack = result.ack
            self.control.apply(result)


def as_json(values: Sequence[object]) -> str | None:
    """The one value that a caller sent, as JSON text that fits in an activity's input."""
    try:
        (value,) = values or (None,)
        text = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        return None
    return text if len(json.dumps(text)) <= MAX_PAYLOAD else None


def _payload(payloads: Sequence[RawValue]) -> str | None:
    """One that the converter refuses counts as missing. A closed server takes no signal without a payload."""
    try:
        return _read(payloads)
    except ApplicationError:
        return as_json(())


def _read(payloads: Sequence[RawValue]) -> str | None:
    try:
        return as_json([workflow.payload_converter().from_payload(raw.payload) for raw in payloads])
    except ApplicationError:
        raise
    except Exception:
        return None


def _batch(queue: list[QueuedSignal]) -> list[QueuedSignal]:
    size = 0
    for count, queued in enumerate(queue):
        size += 2 * len(queued.signal.payload or "")
        if count == _BATCH or (count and size > MAX_PAYLOAD):
            return queue[:count]
    return queue[:]
