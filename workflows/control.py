"""What the workflow knows of its run: the calls that are left, and what signals have asked of it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice
from typing import Any, Literal, TypeVar

from temporalio import workflow

from outlast.core.protocol.carryover import Attention, Report
from outlast.core.protocol.outcomes import Error, Halt
from outlast.core.protocol.requests import Pending
from outlast.core.protocol.signals import Ack
from outlast.core.protocol.steps import WAIT_TOOL, PendingCall, Signal, SignalResult, Stall, Totals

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
        running: The sub-agents that are starting or at work.
        below: The latest report of each sub-agent.
        ended_below: The first Temporal runs of those that have reported their end.
        withdrawn: The sub-agents that the model has withdrawn, or that the run is ending without.
        wakes: How many `wake` signals there have been.
        reopen: A message has come that the run ended without hearing.
        stall: Why the last step could not go on. It stays while the next try is made.
        crash: What a background task raised.
    """

    queue: list[QueuedSignal] = field(default_factory=list)
    calls: dict[int, PendingCall] = field(default_factory=dict)
    running: set[str] = field(default_factory=set)
    below: dict[str, Report] = field(default_factory=dict)
    ended_below: set[str] = field(default_factory=set)
    withdrawn: set[str] = field(default_factory=set)
    attention: Attention = field(default_factory=Attention)
    totals: Totals = field(default_factory=Totals)
    wakes: int = 0
    reopen: bool = False
    paused: bool = False
    stop: Halt | Literal["failed"] | None = None
    error: Error | None = None
    stall: Stall | None = None
    crash: Exception | None = None
    _busy: bool = False
    _decided: dict[str, bool] = field(default_factory=dict)
    _changed: dict[str, Pending] = field(default_factory=dict)
    _tasks: set[asyncio.Task[None]] = field(default_factory=set)

    @property
    def requests(self) -> list[Pending]:
        """The run's own open requests."""
        return [call.request for call in self.calls.values() if call.request]

    @property
    def pending(self) -> list[Pending]:
        return [*self.requests, *(request for report in self._reports for request in report.pending)]

    @property
    def has_deferred(self) -> bool:
        """While it does, the loop has several things to wait for, and so never waits inside a call."""
        return any(call.deferred for call in islice(self.calls.values(), 1))

    @property
    def must_listen(self) -> bool:
        """Whether the model has something to read before the open calls go on.

        A message waits only for calls that simply run, and a result does not wait for a later sub-agent.
        """
        calls = self.calls.values()
        if self.attention.arrived and any(call.child and not call.deferred for call in calls):
            return True
        return self.attention.unheard and any(
            call.request or call.wake_at or call.child or call.approved or call.tool == WAIT_TOOL
            for call in calls
        )

    @property
    def why(self) -> str | None:
        return self.stall.why if self.stall else next((each.why for each in self._reports if each.why), None)

    @property
    def _reports(self) -> list[Report]:
        return [report for report in self.below.values() if report.run_id in self.running]

    def stalled_until(self) -> datetime | None:
        return self.stall.retry_at if self.stall and self.stall.retry_at > workflow.now() else None

    def track_stall(self) -> Callable[[Stall | None], None]:
        """Call this before a step, and what it returns with the step's stall, if it has one."""
        before, wakes = self.stall, self.wakes

        def after(stall: Stall | None) -> None:
            # A wake that came during the try may be for something that was mended just after it.
            if stall:
                self.stall = stall if wakes == self.wakes else stall.replace(retry_at=workflow.now())
            elif self.stall is before or not self.stalled_until():
                self.stall = None

        return after

    def post(self, signal: Signal) -> QueuedSignal:
        self.queue.append(queued := QueuedSignal(signal))
        return queued

    def apply(self, result: SignalResult) -> None:
        """Act on a signal that is now on record."""
        self.paused, self._busy = result.paused, result.busy
        if self.stop != "failed":
            self.stop = result.stop or self.stop
        self.wakes += result.wake
        if result.wake and self.stall:
            self.stall = self.stall.replace(retry_at=workflow.now())
        self.reopen |= result.reopen
        self.attend(unheard=result.unheard)
        self._decided |= result.closed
        self._changed |= result.changed
        self.set_calls([call.replace(wake_at=None) if result.wake else call for call in self.calls.values()])

    def set_calls(self, calls: Iterable[PendingCall]) -> None:
        """People read requests in the store, so a decision can arrive before the call that it is about."""
        for call in map(self._up_to_date, calls):
            if not call.request or call.request.request_id not in self._decided:
                self.calls[call.call] = call
            elif self._decided.pop(call.request.request_id):
                self.calls[call.call] = call.replace(request=None, approved=True)
            else:
                self.finish(call.call)

    def finish(self, number: int) -> None:
        if (call := self.calls.pop(number, None)) and call.deferred:
            self.attend(arrived=True)

    def attend(self, **changes: bool) -> None:
        self.attention = self.attention.replace(**changes)

    def _up_to_date(self, call: PendingCall) -> PendingCall:
        while call.request and call.request.request_id in self._changed:
            call = call.replace(request=self._changed.pop(call.request.request_id))
        return call

    def take_report(self, given: Any) -> None:
        with contextlib.suppress(ValueError):
            report = Report.model_validate(given)
            self.below[report.run_id] = report
            if report.ended:
                self.ended_below.add(report.ended)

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
