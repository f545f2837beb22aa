"""The steps that a worker has in hand.

A step runs in a task of its own and outlives the attempt that began it. When Temporal loses sight
of an attempt, as in a restart of the server, the next one to reach this worker joins the same step,
so a model call or a tool that was going well is not thrown away. A slow call passes from a local
activity to a regular one in the same way.
"""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

from outlast.core.protocol.outcomes import Error, Halt
from outlast.store import Store
from outlast.store.errors import StoreUnavailable

from .calls import RunningCall, RunningCalls
from .errors import Retry
from .heartbeats import Heartbeats
from .leases import Leases

T = TypeVar("T")

_POLL_SECONDS = 0.05
_UNJOINED_POLL_SECONDS = 0.2
# A moment is 0.2 s. It is counted in ticks, so that it stretches when the worker is too busy to keep time.
_TICKS, _TICK_SECONDS = 10, 0.02
_RELEASED = Error(kind="worker_stopping", message="The worker is stopping, so another takes this step.")
logger = logging.getLogger("outlast")


@dataclass(eq=False)
class StepInFlight:
    """`halts` are the kinds of stop that apply to the step, and `stopped` is set when one comes.

    `joined` is the number of the latest attempt that has come for its result.
    """

    run_id: str
    segment: int
    heartbeats: Heartbeats
    halts: tuple[Halt, ...] = ("cancelled", "deadline")
    joined: int = 0
    stopped: asyncio.Future[None] = field(default_factory=lambda: asyncio.get_running_loop().create_future())

    def stop(self) -> None:
        if not self.stopped.done():
            self.stopped.set_result(None)

    async def wait(
        self, task: asyncio.Future[Any], seconds: float | None, call: RunningCall | None = None
    ) -> bool:
        """Whether the task finishes before the run stops and the time runs out. It is left running if not.

        Time for which the event loop is blocked does not count, unless the task's own `call` blocks it.
        """
        loop = asyncio.get_running_loop()

        def clock() -> float:
            return loop.time() - self.heartbeats.blocked + (call.blocked if call else 0)

        left, end = seconds, clock() + (seconds or 0)
        try:
            while True:
                done, _ = await asyncio.wait(
                    (task, self.stopped), timeout=left, return_when=asyncio.FIRST_COMPLETED
                )
                if done or (left := end - clock()) <= 0:
                    break
                if call:
                    call.due = loop.time() + end - clock()
        except asyncio.CancelledError:
            task.cancel()
            raise
        return task.done()


class StepsInFlight:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.calls = RunningCalls()
        self.leases = Leases(store)
        self.heartbeats = Heartbeats(self.calls, self.leases)
        self._running: dict[tuple[str, str], tuple[StepInFlight, asyncio.Task[Any]]] = {}
        self._background: set[asyncio.Task[Any]] = set()
        self._watcher: asyncio.Task[None] | None = None

    async def take(
        self,
        run_id: str,
        segment: int,
        key: str,
        work: Callable[[StepInFlight], Coroutine[Any, Any, T]],
        *,
        attempt: int,
        for_a_moment: bool,
    ) -> T | None:
        """Take the step, or join it if it is already in flight. It goes on if the moment passes first."""
        if (run_id, key) not in self._running:
            step = StepInFlight(run_id, segment, self.heartbeats)
            task = self.detach(work(step), logging.DEBUG)
            self._running[run_id, key] = (step, task)
            task.add_done_callback(lambda _: self._running.pop((run_id, key)))
            if self._watcher is None or self._watcher.done():
                self._watcher = self.detach(self._watch())
        step, task = self._running[run_id, key]
        step.joined = max(step.joined, attempt)
        try:
            for _ in range(_TICKS):
                if not task.done():
                    await asyncio.wait([task], timeout=_TICK_SECONDS if for_a_moment else None)
        except asyncio.CancelledError:
            self.detach(self._stop_if_ended(step) if attempt else self._look_after(step, task))
            raise
        if not task.done():
            self.detach(self._look_after(step, task))
        elif task.cancelled():
            raise Retry(_RELEASED, benign=True)
        result: T | None = task.result() if task.done() else None
        return result

    def detach(self, work: Coroutine[Any, Any, T], level: int = logging.ERROR) -> asyncio.Task[T]:
        """Run the work until it finishes or the worker shuts down. A failure is logged at `level`."""
        task = asyncio.create_task(work)
        self._background.add(task)
        task.add_done_callback(partial(self._forget, level))
        return task

    async def within(self, task: asyncio.Future[T], seconds: float) -> T:
        """The task's result, or `TimeoutError`. Time for which the event loop is blocked does not count."""
        if await StepInFlight("", 0, self.heartbeats).wait(task, seconds):
            return task.result()
        task.cancel()
        raise TimeoutError

    def any_unjoined(self) -> bool:
        """Whether a step that began in a local activity goes on with no regular one to wait for it."""
        return any(not step.joined for step, _ in self._running.values())

    def release_safe(self) -> None:
        """Give up every step that another worker can take again."""
        for _, task in self._running.values():
            if (call := self.calls.by_task.get(task)) is None or call.tool.safe_to_rerun:
                task.cancel()

    async def cancel_all(self) -> None:
        for task in self._background:
            task.cancel()
        if self._background:
            await asyncio.wait(self._background, timeout=5)

    def _forget(self, level: int, task: asyncio.Task[Any]) -> None:
        self._background.discard(task)
        if not task.cancelled() and task.exception():
            logger.log(level, "Work in the background failed.", exc_info=task.exception())

    async def _watch(self) -> None:
        """One query serves every step, and sees a stop long before a heartbeat would."""
        while self._running:
            await asyncio.sleep(_POLL_SECONDS)
            try:
                flags = await self._store.stop_flags()
            except StoreUnavailable:
                await asyncio.sleep(1)
                continue
            for step, _ in self._running.values() if flags else ():
                if flags.get((step.run_id, step.segment)) in step.halts:
                    step.stop()

    async def _look_after(self, step: StepInFlight, task: asyncio.Task[Any]) -> None:
        """A run does not wait for a step that no attempt has joined, and may end before a stop is seen."""
        while not (await asyncio.wait([task], timeout=_UNJOINED_POLL_SECONDS))[0] and not step.joined:
            with contextlib.suppress(StoreUnavailable):
                await self._stop_if_ended(step)

    async def _stop_if_ended(self, step: StepInFlight) -> None:
        info = (await self._store.infos([step.run_id])).get(step.run_id)
        if info is None or info.state == "ended" or info.segment != step.segment:
            step.stop()
