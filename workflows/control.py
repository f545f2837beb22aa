"""What the workflow knows of its run: the calls that are left, and what signals have asked of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Coroutine, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

from temporalio import workflow

from outlast.core.protocol.outcomes import Error, Halt
from outlast.core.protocol.requests import Pending
from outlast.core.protocol.signals import Ack
from outlast.core.protocol.steps import REQUESTS_BELOW, PendingCall, Signal, SignalResult, Totals

T = TypeVar("T")

_GRACE_SECONDS = 1


@dataclass
class QueuedSignal:
    signal: Signal
    ack: Ack | None = None


@dataclass
class Control:
    """The state that the workflow's tasks share.

    Attributes:
        queue: The signals that are not yet on record. The loop starts nothing while there are any.
        calls: The calls that have no result yet, in the order that the model made them.
        below: The open requests of each sub-agent's tree.
        wakes: How many `wake` signals there have been.
        reopen: A message has come that the run ended without hearing.
        crash: What a background task raised.
    """

    queue: list[QueuedSignal] = field(default_factory=list)
    calls: dict[int, PendingCall] = field(default_factory=dict)
    below: dict[str, list[Pending]] = field(default_factory=dict)
    totals: Totals = field(default_factory=Totals)
    wakes: int = 0
    reopen: bool = False
    paused: bool = False
    stop: Halt | Literal["failed"] | None = None
    error: Error | None = None
    crash: Exception | None = None
    _busy: bool = False
    _decided: dict[str, bool] = field(default_factory=dict)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    @property
    def requests(self) -> list[Pending]:
        """The run's own open requests."""
        return [call.request for call in self.calls.values() if call.request]

    @property
    def pending(self) -> list[Pending]:
        return [*self.requests, *(request for below in self.below.values() for request in below)]

    def post(self, signal: Signal) -> QueuedSignal:
        self.queue.append(queued := QueuedSignal(signal))
        return queued

    def apply(self, result: SignalResult) -> None:
        """Act on a signal that is now on record."""
        self.paused, self._busy = result.paused, result.busy
        if self.stop != "failed":
            self.stop = result.stop or self.stop
        self.wakes += result.wake
        self.reopen |= result.reopen
        self._decided |= result.closed
        self.set_calls([call.replace(wake_at=None) if result.wake else call for call in self.calls.values()])

    def set_calls(self, calls: Iterable[PendingCall]) -> None:
        """People read requests in the store, so a decision can arrive before the call that it is about."""
        for call in calls:
            if not call.request or call.request.request_id not in self._decided:
                self.calls[call.call] = call
            elif self._decided.pop(call.request.request_id):
                self.calls[call.call] = call.replace(request=None)
            else:
                self.calls.pop(call.call, None)

    def show(self, name: str, payload: Any) -> None:
        """Take one of Outlast's own signals, which only change what the `status` query shows."""
        with contextlib.suppress(KeyError, TypeError, ValueError):
            if name == REQUESTS_BELOW:
                self.below[payload["run_id"]] = [Pending.model_validate(each) for each in payload["pending"]]
                return
            for number, call in self.calls.items():
                if call.request and call.request.request_id == payload["request_id"]:
                    shown = Pending.model_validate({**dict(call.request), "text": payload["text"]})
                    self.calls[number] = call.replace(request=shown)

    def fail(self, error: Error) -> None:
        self.stop, self.error = "failed", self.error or error

    def in_background(self, work: Coroutine[Any, Any, None]) -> None:
        """Temporal ignores an exception in any task but the main one, so that one raises it as `crash`."""

        async def watched() -> None:
            try:
                await work
            except Exception as error:
                self.crash = self.crash or error

        self._tasks.add(task := asyncio.create_task(watched()))
        task.add_done_callback(self._tasks.discard)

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
