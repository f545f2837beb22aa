"""Many runs at once on one worker, against a model that streams for 5 s."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator
from itertools import pairwise
from statistics import median

from benchmarks.harness.processes import metered
from temporalio.exceptions import TimeoutType

from outlast import Run

from .figures import Figure, duration, listed, under
from .model import reading
from .rig import Rig, Sizes, fresh_rig

_TURNS = 3


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker() as worker:
        scripts = [rig.model.script(*reading(_TURNS, seconds=5, lines=50)) for _ in range(sizes.streams)]
        async with metered(worker.process) as usage:
            runs = await asyncio.gather(*map(rig.play, scripts))
        setbacks = Counter([kind for run in runs async for kind in _setbacks(rig, run)])
    turns = [later - earlier for script in scripts for earlier, later in pairwise(script.arrivals)]
    return [
        under(f"Median turn, {sizes.streams:,} runs at once", median(turns), 6),
        Figure("Slowest turn", duration(max(turns))),
        Figure("Timeouts and retried attempts", listed(setbacks), "0", not setbacks),
        Figure("Worker CPU a turn", duration(usage.cpu_seconds / len(turns))),
        Figure("Worker memory at its peak", f"{usage.peak_rss / 2**20:.0f} MiB"),
    ]


async def _setbacks(rig: Rig, run: Run) -> AsyncIterator[str]:
    async for event in rig.runs.client.get_workflow_handle(run.id).fetch_history_events():
        started, name = event.activity_task_started_event_attributes, event.WhichOneof("attributes") or ""
        for _ in range(1, started.attempt):
            yield f"activity retried: {started.last_failure.message}"
        if kind := event.workflow_task_timed_out_event_attributes.timeout_type:
            yield f"workflow task {TimeoutType(kind).name}"
        elif "_timed_out_" in name or "_failed_" in name:
            yield name.removesuffix("_event_attributes")
