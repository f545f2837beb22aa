"""A busy worker is killed or frozen while a second one polls."""

import asyncio
import signal
import time

from .actions import heartbeats
from .figures import Figure, under
from .model import reading
from .rig import Sizes, fresh_rig, until


async def measure(sizes: Sizes) -> list[Figure]:
    # A lone run is the worst case of a freeze, since no other run's tasks use up the worker's open polls.
    killed, frozen, stock = await asyncio.gather(
        _slowest(signal.SIGKILL, 10), _slowest(signal.SIGSTOP, 1), _slowest(signal.SIGSTOP, 1, tuned=False)
    )
    return [
        under("SIGKILL to the next model request, slowest of 10 runs", killed, 15),
        under("SIGSTOP to a lone run's next model request", frozen, 30),
        under("The same on a stock server", stock, 30),
    ]


async def _slowest(fault: signal.Signals, count: int, *, tuned: bool = True) -> float:
    async with fresh_rig(tuned=tuned) as rig, rig.warm_worker() as first:
        # The first calls last until the second worker is up, so the first worker holds every run.
        scripts = [rig.model.script(*reading(1, seconds=100, lines=1000)) for _ in range(count)]
        runs = await asyncio.gather(*map(rig.start, scripts))
        await until(lambda: all(script.arrivals for script in scripts))
        async with rig.worker("second"):
            # Just after a heartbeat is the worst moment, since Temporal's timeout then has longest to run.
            await anext(heartbeats(rig, runs[-1]))
            first.process.send_signal(fault)
            since = time.time()
            await until(lambda: all(script.arrivals[-1] > since for script in scripts))
    return max(next(at for at in script.arrivals if at > since) - since for script in scripts)
