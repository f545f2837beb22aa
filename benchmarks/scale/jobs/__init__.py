"""Whole jobs through each interface that offers them, at a usual size and at ten times that."""

from statistics import median

from ..figures import Figure
from ..rig import Sizes
from . import directing, keeping, running, workspace
from .bench import Samples, fresh_bench

JOBS = (*running.JOBS, *directing.JOBS, *workspace.JOBS, *keeping.JOBS)


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_bench(sizes) as bench:
        for job in JOBS:
            for times in (1, 10):
                await job(bench.at(times))
    units = Figure("Each job, in ms on the clock (and of CPU, in all but Temporal's server)", "")
    return [units] + [_figure(what, doors) for what, doors in bench.samples.items()]


def _figure(what: str, doors: dict[str, Samples]) -> Figure:
    cells, holds = [], True
    for door, samples in doors.items():
        (usual, usual_cpu), (large, large_cpu) = (
            [median(each) * 1e3 for each in zip(*samples[times], strict=True)] for times in (1, 10)
        )
        cells.append(f"{door} {usual:,.0f} ({usual_cpu:,.0f}) and {large:,.0f} ({large_cpu:,.0f})")
        holds &= large <= usual * 12
    return Figure(what, "; ".join(cells), "12x at most", holds)
