"""The servers go down under every run. Each fault returns once its server is back."""

import asyncio
import contextlib

from chaos.people import DOWN
from chaos.system import until
from support import call

CALLERS = 3


@contextlib.asynccontextmanager
async def _down(stop, start):
    await asyncio.to_thread(stop)
    try:
        yield
    finally:
        await asyncio.to_thread(start)


def _store_down(system, luck):
    return _down(lambda: system.cluster.stop(crash=luck < 0.5), system.cluster.start)


async def _store_refuses(system):
    try:
        await system.store.runs(limit=1)
    except DOWN:
        return True
    return False


async def database(system, luck):
    """A payment finished while the store refused connections."""
    _, hold = await system.hold("pay", system.steady)
    async with _store_down(system, luck):
        hold.release()
        await until(hold.left)
        await asyncio.sleep(luck)
        return await _store_refuses(system)


async def start_without_store(system, luck):
    """Callers that retry on an error started runs while the store refused connections."""

    async def caller(task):
        system.model.scripts[task] = [[call("pay", label=f"{task}.pay")]]
        system.follow(await system.people.start_without_id(system.runs, task))

    async with asyncio.TaskGroup() as group, _store_down(system, luck):
        for _ in range(CALLERS):
            group.create_task(caller(system.name("retried")))
        await asyncio.sleep(3)
        return await _store_refuses(system)


async def temporal(system, luck):
    """A payment finished while Temporal was dead."""
    _, hold = await system.hold("pay", system.steady)
    async with _down(system.temporal.kill, system.temporal.start):
        hold.release()
        await until(hold.left)
        return system.temporal.info() is None
