"""Many runs that wait for approval."""

import asyncio
from statistics import median

from benchmarks.harness.processes import metered

from outlast import Run

from .figures import Figure, duration, under
from .latency import approval_to_tool, start_asking
from .rig import Sizes, fresh_rig

_AT_ONCE = 50
_IDLE_SECONDS = 5


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker() as worker:
        runs: list[Run] = []
        memory = [worker.process.memory_info().rss]
        for goal in (sizes.waiting // 2, sizes.waiting):
            while batch := min(_AT_ONCE, goal - len(runs)):
                runs += await asyncio.gather(*(start_asking(rig) for _ in range(batch)))
            memory.append(worker.process.memory_info().rss)
        await asyncio.sleep(1)
        async with metered(worker.process) as usage:
            await asyncio.sleep(_IDLE_SECONDS)
        count = min(sizes.repeats, len(runs) // 2) or 1
        recent = [await approval_to_tool(runs.pop()) for _ in range(count)]
        old = [await approval_to_tool(run) for run in runs[:count]]
    load, (empty, half, full) = usage.cpu_seconds / _IDLE_SECONDS, (size / 2**20 for size in memory)
    return [
        Figure(
            f"Worker CPU, {sizes.waiting:,} runs waiting", f"{load:.1%} of a core", "under 2%", load < 0.02
        ),
        Figure(
            "Worker memory with none, half and all of them",
            f"{empty:.0f}, {half:.0f} and {full:.0f} MiB",
            "the second half adds under 10%",
            full < half * 1.1,
        ),
        under("Decision to tool start, the oldest runs", median(old), 1),
        under("Decision to tool start, the newest runs", median(recent), 1),
        Figure("The slowest of those decisions", duration(max(old + recent))),
    ]
