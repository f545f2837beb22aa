"""Stopping a worker without cutting the calls that cannot run again.

The worker's `graceful_shutdown_timeout` is the limit. Temporal's SDK stops taking work and waits that long
for every activity. This gives up sooner on the steps that another worker can take, and also waits for calls
that have outlived their activities.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Sequence
from datetime import timedelta

from temporalio import activity
from temporalio.worker import Worker

from outlast.toolkit.tool import TIMEOUT

from .inflight import StepsInFlight

# Enough for a call with the default timeout to end and be recorded.
DRAIN = TIMEOUT + timedelta(seconds=5)
_SAFE_STEP_SECONDS = 25
_POLL_SECONDS = 0.05
logger = logging.getLogger("outlast")


class Drain:
    def __init__(self, steps: StepsInFlight) -> None:
        self._steps = steps
        self._watched: set[str] = set()
        self._stopping = asyncio.Event()

    def watch(self, task_queue: str) -> None:
        """Call this in each activity, since the SDK tells only activities that their worker is stopping."""
        if task_queue not in self._watched:
            self._watched.add(task_queue)
            self._steps.detach(_set_at_shutdown(self._stopping))

    @contextlib.asynccontextmanager
    async def serving(self, workers: Sequence[Worker]) -> AsyncIterator[None]:
        """The workers run inside this block, and stop together."""
        self._watched.clear()
        self._stopping = stopping = asyncio.Event()
        ended = asyncio.Event()
        draining = asyncio.create_task(self._drain(workers, stopping, ended))
        try:
            yield
        finally:
            stopping.set()
            ended.set()
            await draining

    def cut(self) -> list[str]:
        """A line for each call whose effect is unknown if the worker stops now."""
        return [
            f"Stopping cut off {call}. It may or may not have taken effect."
            for call in self._steps.calls.unsafe()
        ]

    async def _drain(self, workers: Sequence[Worker], stopping: asyncio.Event, ended: asyncio.Event) -> None:
        await stopping.wait()
        loop, calls = asyncio.get_running_loop(), self._steps.calls
        limit = workers[0].config(active_config=True)["graceful_shutdown_timeout"].total_seconds()
        deadline = loop.time() + limit
        for worker in workers[1:]:
            self._steps.detach(worker.shutdown())
        for call in calls.unsafe():
            if (seconds := min(call.due - loop.time(), limit)) >= 1:
                logger.warning("Waiting up to %.0f s for %s before stopping.", seconds, call)
        timer = loop.call_later(_SAFE_STEP_SECONDS, self._steps.release_safe)
        try:
            await ended.wait()
            while loop.time() < deadline and (  # noqa: ASYNC110
                self._steps.any_unjoined() or any(loop.time() < call.due for call in calls.unsafe())
            ):
                await asyncio.sleep(_POLL_SECONDS)
        finally:
            timer.cancel()
            for line in self.cut():
                logger.warning(line)


async def _set_at_shutdown(stopping: asyncio.Event) -> None:
    await activity.wait_for_worker_shutdown()
    stopping.set()
