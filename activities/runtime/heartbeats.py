"""Telling Temporal that an attempt is alive, even while someone's code blocks the event loop."""

import asyncio
import contextlib
import logging
import math
import sys
import threading
import time
import traceback
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import timedelta
from types import FrameType

from temporalio import activity
from temporalio.bridge.proto import ActivityHeartbeat
from temporalio.client import AsyncActivityCancelledError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Worker

from outlast.toolkit.tool import TIMEOUT

from .calls import CURRENT_CALL, RunningCall, RunningCalls
from .errors import Retry
from .leases import Leases

# Temporal Cloud bills each heartbeat. The workflow waits 12 s for one.
HEARTBEAT_SECONDS = 7
# How long heartbeats outlive a blocked loop, unless the call that blocks it has a longer timeout.
_PATIENCE = TIMEOUT
_PING_SECONDS = 0.5
_WARN_SECONDS = 2
logger = logging.getLogger("outlast")


class Heartbeats:
    """The event loop sends them. While it is blocked, a watchdog thread does.

    Attributes:
        blocked: The seconds for which the loop has been blocked so far, to within a second each time.
    """

    def __init__(self, calls: RunningCalls, leases: Leases) -> None:
        self.blocked = 0.0
        self._calls, self._leases = calls, leases
        self._last_blocked = -math.inf
        self._queues: dict[bytes, str] = {}

    @contextlib.asynccontextmanager
    async def sending(self, info: activity.Info) -> AsyncIterator[None]:
        """Keep the current attempt alive."""
        loop = asyncio.get_running_loop()
        timer: asyncio.TimerHandle

        def beat() -> None:
            nonlocal timer
            activity.heartbeat()
            timer = loop.call_later(HEARTBEAT_SECONDS, beat)

        delayed = time.monotonic() - self._last_blocked < HEARTBEAT_SECONDS
        timer = loop.call_later(0 if delayed else HEARTBEAT_SECONDS, beat)
        self._queues[info.task_token] = info.task_queue
        try:
            if delayed:
                await _confirm(info)
            yield
        finally:
            timer.cancel()
            del self._queues[info.task_token]

    @contextlib.contextmanager
    def watching(self, workers: Sequence[Worker]) -> Iterator[None]:
        """Watch the running loop, on behalf of these workers."""
        closed = threading.Event()
        watched = (asyncio.get_running_loop(), threading.get_ident(), workers, closed)
        threading.Thread(target=self._watch, args=watched, name="outlast-watchdog", daemon=True).start()
        try:
            yield
        finally:
            closed.set()

    def _watch(
        self, loop: asyncio.AbstractEventLoop, thread: int, workers: Sequence[Worker], closed: threading.Event
    ) -> None:
        while not closed.wait(_PING_SECONDS) and not loop.is_closed():
            self._leases.renew()
            answered, began = threading.Event(), time.monotonic()
            loop.call_soon_threadsafe(answered.set)
            # Several calls may block the loop one after another, before it comes to the answer.
            since: dict[RunningCall | None, float] = {}
            warned: set[RunningCall | None] = set()
            given_up = False
            while not answered.wait(_PING_SECONDS) and not closed.is_set() and loop.is_running():
                frame = sys._current_frames()[thread]
                call, now = self._running_at(loop, frame), time.monotonic()
                passed, self._last_blocked = now - max(began, self._last_blocked), now
                self.blocked += passed
                if call:
                    call.blocked += passed
                seconds = now - since.setdefault(call, now - passed)
                if seconds >= _WARN_SECONDS and call not in warned:
                    warned.add(call)
                    _warn(call, frame)
                if seconds <= max(_PATIENCE, call.tool.timeout if call else _PATIENCE).total_seconds():
                    self._beat_all(workers)
                    self._leases.renew()
                elif not given_up:
                    given_up = True
                    logger.error("The event loop is still blocked, so this worker gives up its runs.")

    def _running_at(self, loop: asyncio.AbstractEventLoop, frame: FrameType) -> RunningCall | None:
        """The call that the loop is in, or that started the task which it is in."""
        if call := self._calls.by_task.get(asyncio.current_task(loop)):
            return call
        # Before Python 3.12, a task's context can be reached only through the callback that runs it.
        for each, _ in traceback.walk_stack(frame):
            if each.f_code.co_qualname == "Handle._run" and (handle := each.f_locals.get("self")):
                call = handle._context.get(CURRENT_CALL)
        return call if call in list(self._calls.by_task.values()) else None

    def _beat_all(self, workers: Sequence[Worker]) -> None:
        """The SDK's public heartbeat needs the loop, so this calls its core.

        A heartbeat sent through the client would not do: the core times an attempt out by its own clock too.
        """
        for token, queue in self._queues.copy().items():
            for worker in workers:
                if worker.task_queue == queue and worker.is_running:
                    worker._bridge_worker.record_activity_heartbeat(ActivityHeartbeat(task_token=token))


async def _confirm(info: activity.Info) -> None:
    """An attempt that reached a blocked worker had no heartbeats, so another worker may have its step."""
    handle = activity.client().get_async_activity_handle(task_token=info.task_token)
    try:
        with contextlib.suppress(AsyncActivityCancelledError):
            await handle.heartbeat(*info.heartbeat_details, rpc_timeout=timedelta(seconds=HEARTBEAT_SECONDS))
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise Retry.superseded() from None


def _warn(call: RunningCall | None, frame: FrameType) -> None:
    """Name the innermost line, and the line of the tool's own file that led to it."""
    home = getattr(getattr(call and call.tool.function, "__code__", None), "co_filename", None)
    lines = [(each.f_code.co_filename, line) for each, line in traceback.walk_stack(frame)]
    shown = dict.fromkeys([lines[0], *[each for each in lines if each[0] == home][:1]])
    logger.warning(
        "The event loop is blocked by %s, at %s. Every run on this worker waits for it. "
        "Put blocking code in a plain `def` tool, or in `asyncio.to_thread`.",
        call or "code outside any tool",
        ", called from ".join(f"{file}:{line}" for file, line in shown),
    )
