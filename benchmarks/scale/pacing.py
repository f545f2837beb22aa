"""100 runs of 3 turns on one worker, against a limit of 5 requests a second. That allows 60 s at best."""

import asyncio

from .figures import Figure, under
from .model import reading
from .rig import Sizes, fresh_rig, timed


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker():
        rig.model.limit(5)
        scripts = [rig.model.script(*reading(2)) for _ in range(100)]
        seconds = await timed(asyncio.gather(*map(rig.play, scripts)))
    return [
        under("100 runs of 3 turns, at 5 requests a second", seconds, 75),
        Figure("Refusals", str(rig.model.refusals), "at most 100", rig.model.refusals <= 100),
    ]
