"""Telling Temporal that an attempt is alive."""

import asyncio
import contextlib
from collections.abc import Iterator

from temporalio import activity

HEARTBEAT_SECONDS = 4


@contextlib.contextmanager
def heartbeats() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        activity.heartbeat()
        timer = loop.call_later(HEARTBEAT_SECONDS, beat)

    timer = loop.call_later(HEARTBEAT_SECONDS, beat)
    try:
        yield
    finally:
        timer.cancel()
