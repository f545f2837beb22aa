"""A busy worker is killed while a second one polls."""

import asyncio
import time
from statistics import median

from .actions import heartbeats
from .figures import Figure, duration, under
from .model import reading
from .rig import Sizes, fresh_rig, until

_RUNS = 10


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker() as first:
        # The first calls last until the second worker is up, so the first worker holds every run.
        scripts = [rig.model.script(*reading(1, seconds=100, lines=1000)) for _ in range(_RUNS)]
        runs = await asyncio.gather(*map(rig.start, scripts))
        await until(lambda: all(script.arrivals for script in scripts))
        async with rig.worker("second"):
            # Just after a heartbeat is the worst moment, since Temporal's timeout then has longest to run.
            await anext(heartbeats(rig, runs[-1]))
            first.process.kill()
            killed = time.time()
            await until(lambda: all(script.arrivals[-1] > killed for script in scripts))
    waits = [next(at for at in script.arrivals if at > killed) - killed for script in scripts]
    return [
        under(f"SIGKILL to the next model request, slowest of {_RUNS} runs", max(waits), 15),
        Figure("The median of those runs", duration(median(waits))),
    ]
