"""How soon a message reaches the provider, early and late in a conversation."""

import asyncio
import time
from statistics import median

from .figures import Figure, under
from .rig import Rig, Sizes, finish, fresh_rig

_MESSAGES = 300
# A person takes longer than this to write the next message.
_PAUSE_SECONDS = 0.1


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker():
        first = [(await _converse(rig, 1))[0] for _ in range(sizes.repeats)]
        waits = await _converse(rig, _MESSAGES)
    return [
        under("`send` to the provider's request, a first message", median(first), 0.04),
        under("The same, around the 5th message", median(waits[1 : 1 + sizes.repeats]), 0.04),
        under(f"The same, up to the {_MESSAGES}th message", median(waits[-sizes.repeats :]), 0.04),
    ]


async def _converse(rig: Rig, messages: int) -> list[float]:
    script, waits = rig.model.script(), []
    for n in range(messages):
        await asyncio.sleep(_PAUSE_SECONDS)
        text, start = f"{script.task} This is message {n}, about an order that has not come.", time.time()
        await finish(await rig.runs.send("plain", text, id=script.task.replace(" ", "-")))
        waits.append(script.arrivals[-1] - start)
    return waits
