"""Telling a machine that is lost from one that is busy or restarting.

Temporal cannot, since a worker with no free slot does not poll. So each worker leaves a beat in the store.
"""

import asyncio
import contextlib
import secrets
import threading
from collections.abc import AsyncIterator

from outlast.store import Store, StoreError

_LOOKS = 20


@contextlib.asynccontextmanager
async def beating(store: Store, queue: str, timeout: float) -> AsyncIterator[None]:
    """From a thread, so that a blocked event loop is not taken for a lost machine."""
    stop = threading.Event()

    def beat() -> None:
        while not stop.wait(min(timeout / 10, 5)):
            with contextlib.suppress(StoreError):
                asyncio.run(store.set_beats({queue: secrets.token_hex(8)}))

    thread = threading.Thread(target=beat, name="outlast-beat", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        await asyncio.to_thread(thread.join, 1)


async def is_lost(store: Store, queue: str, timeout: float) -> bool:
    """Whether no worker of the queue beats for so long. An outage of the store raises instead."""
    first = await store.last_beat(queue)
    for _ in range(_LOOKS):
        await asyncio.sleep(timeout / _LOOKS)
        if await store.last_beat(queue) != first:
            return False
    return True
