"""Many runs at once on one worker, against a model that streams for 5 s."""

import asyncio
from itertools import pairwise
from statistics import median

from benchmarks.harness.processes import metered

from outlast import Run

from .figures import Figure, duration, under
from .model import reading
from .rig import Rig, Sizes, fresh_rig

_TURNS = 3


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker() as worker:
        scripts = [rig.model.script(*reading(_TURNS, seconds=5, lines=50)) for _ in range(sizes.streams)]
        async with metered(worker.process) as usage:
            runs = await asyncio.gather(*map(rig.play, scripts))
        setbacks = sum([await _setbacks(rig, run) for run in runs])
    turns = [later - earlier for script in scripts for earlier, later in pairwise(script.arrivals)]
    return [
        under(f"Median turn, {sizes.streams:,} runs at once", median(turns), 6.5),
        Figure("Slowest turn", duration(max(turns))),
        Figure("Timeouts and retried attempts", str(setbacks), "0", setbacks == 0),
        Figure("Worker CPU a turn", duration(usage.cpu_seconds / len(turns))),
        Figure("Worker memory at its peak", f"{usage.peak_rss / 2**20:.0f} MiB"),
    ]


async def _setbacks(rig: Rig, run: Run) -> int:
    return sum(
        [
            max(event.activity_task_started_event_attributes.attempt - 1, 0)
            + (event.WhichOneof("attributes") or "").count("_timed_out_")
            + (event.WhichOneof("attributes") or "").count("_failed_")
            async for event in rig.runs.client.get_workflow_handle(run.id).fetch_history_events()
        ]
    )
