"""Signals, taken in the order that Temporal gave them. One changes the run only once it is on record."""

import asyncio
import contextlib
import json
import re
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Literal, TypeVar

from temporalio import workflow

from outlast.core.protocol.outcomes import Error, Halt
from outlast.core.protocol.requests import Pending
from outlast.core.protocol.signals import Ack
from outlast.core.protocol.steps import MAX_PAYLOAD, REQUESTS_BELOW, RecordSignals, Signal, SignalResult

from .dispatch import StepFailed, Steps

T = TypeVar("T")

_EDITS = re.compile(r'"(arguments|\$parcel)"')
_BATCH = 100
_GRACE_SECONDS = 1


def carry(values: Sequence[object]) -> str | None:
    """The one value that a caller sent, as JSON text that fits in an activity's input."""
    try:
        (value,) = values or (None,)
        text = json.dumps(value)
    except (TypeError, ValueError, RecursionError):
        return None
    return text if len(json.dumps(text)) <= MAX_PAYLOAD else None


@dataclass
class QueuedSignal:
    signal: Signal
    ack: Ack | None = None


class Inbox:
    """Holds the signals that are not yet on record, and what those on record have asked of the loop.

    Attributes:
        requests: The open requests.
        below: Those of each sub-agent's tree.
        reopen: A message has come that the run ended without hearing.
        closed: The closed requests that the loop has yet to act on, and whether their calls are to run.
    """

    def __init__(self) -> None:
        self.wakes = 0
        self.reopen = False
        self.paused = False
        self.stop: Halt | Literal["failed"] | None = None
        self.error: Error | None = None
        self.requests: dict[str, Pending] = {}
        self.below: dict[str, list[Pending]] = {}
        self.closed: dict[str, bool] = {}
        self._letters: list[QueuedSignal] = []
        self._busy = False
        self._count = 0

    @property
    def drained(self) -> bool:
        return not self._letters

    @property
    def pending(self) -> list[Pending]:
        return [*self.requests.values(), *(request for below in self.below.values() for request in below)]

    def update(self, name: str, payload: Any) -> None:
        """Take one of Outlast's own signals, which only change what the `status` query shows."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if name == REQUESTS_BELOW:
                self.below[payload["run_id"]] = [Pending.model_validate(each) for each in payload["pending"]]
            else:
                shown = {**dict(self.requests[payload["request_id"]]), "text": payload["text"]}
                self.requests[payload["request_id"]] = Pending.model_validate(shown)

    def post(self, signal: Signal) -> QueuedSignal:
        self._letters.append(letter := QueuedSignal(signal))
        return letter

    def open(self, request: Pending) -> None:
        # People read requests in the store, so a decision can overtake the activity that raised one.
        if request.request_id not in self.closed:
            self.requests[request.request_id] = request

    async def serve(self, steps: Steps) -> None:
        """Record signals for as long as the workflow lives."""
        while True:
            await workflow.wait_condition(lambda: not self.drained)
            batch = self._batch()
            if self.error is None:
                await self._record(steps, batch)
            for letter in batch:
                letter.ack = letter.ack or Ack(accepted=False, reason="The run has failed.")
            del self._letters[: len(batch)]

    async def keep_time(self, deadline: datetime | None) -> None:
        """Post a signal when the deadline passes and when a request expires."""
        ticked: datetime | None = None

        def next_due() -> datetime | None:
            times = [r.expires_at for r in self.requests.values() if ticked is None or r.expires_at > ticked]
            return min([*times, deadline] if deadline else times, default=None)

        def moved(due: datetime | None) -> bool:
            return next_due() != due

        while True:
            due, now = next_due(), workflow.now()
            if due and due <= now:
                passed = deadline is not None and deadline <= now
                self.post(Signal(name="deadline" if passed else "tick"))
                ticked, deadline = now, None if passed else deadline
                continue
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(partial(moved, due), timeout=due - now if due else None)

    async def unless_stopped(
        self, work: Awaitable[T], *, past_deadline: bool = False, busy: bool = False
    ) -> T | None:
        """The work's result, or None if the run is told to stop first.

        An attempt that is at work sees the stop in the store, and has a moment to record what it has.
        `busy` is for work that makes no claim, and so is not known to the store.
        """

        def stopped() -> bool:
            return self.stop is not None and not (past_deadline and self.stop == "deadline")

        task = asyncio.ensure_future(work)
        await workflow.wait_condition(lambda: task.done() or stopped())
        if not task.done() and (busy or self._busy):
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(task.done, timeout=_GRACE_SECONDS)
        if not task.done():
            task.cancel()
            return None
        result = task.result()
        return None if stopped() else result

    def fail(self, error: Error) -> None:
        self.stop, self.error = "failed", self.error or error

    def _batch(self) -> list[QueuedSignal]:
        size = 0
        for count, letter in enumerate(self._letters):
            size += 2 * len(letter.signal.payload or "")
            if count == _BATCH or (count and size > MAX_PAYLOAD):
                return self._letters[:count]
        return self._letters[:]

    async def _record(self, steps: Steps, batch: list[QueuedSignal]) -> None:
        signals = tuple(letter.signal for letter in batch)
        # Edited arguments are judged against the workspace. A parcel may hold some.
        edits = any(each.name == "decide" and _EDITS.search(each.payload or "") for each in signals)
        awaited = next(iter(self.requests), None)
        note = RecordSignals(n=self._count, now=workflow.now(), signals=signals, awaited=awaited)
        try:
            notes = await steps.take(note, summary=signals[0].name, prefer_host=edits)
        except StepFailed as failure:
            self.fail(failure.error)
            return
        self._count += len(batch)
        for letter, noted in zip(batch, notes.notes, strict=True):
            letter.ack = noted.ack
            self._apply(noted)

    def _apply(self, noted: SignalResult) -> None:
        self.paused, self._busy = noted.paused, noted.busy
        if self.stop != "failed":
            self.stop = noted.stop or self.stop
        self.wakes += noted.wake
        self.reopen |= noted.reopen
        self.closed.update(noted.closed)
        for request_id in noted.closed:
            self.requests.pop(request_id, None)
