"""The HTTP connections that all model calls on one event loop share."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import httpx


@dataclass(slots=True)
class Pool:
    """The first request makes the client, so that a worker with no hosted model never loads httpx."""

    users: int = 0
    client: "httpx.AsyncClient | None" = None


_pools: dict[asyncio.AbstractEventLoop, Pool] = {}


@asynccontextmanager
async def connections() -> AsyncIterator[Pool]:
    """Keep connections open between model calls. They close when the last user on this loop leaves."""
    loop = asyncio.get_running_loop()
    pool = _pools.setdefault(loop, Pool())
    pool.users += 1
    try:
        yield pool
    finally:
        pool.users -= 1
        if not pool.users:
            del _pools[loop]
            if pool.client:
                await pool.client.aclose()
