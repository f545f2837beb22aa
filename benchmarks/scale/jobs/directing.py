"""Jobs in which a person moves a waiting run on."""

import asyncio
from contextlib import suppress

from outlast import Run, RunEnded

from ..model import Reply, reading
from ..rig import finish
from .bench import Bench, expect, expect_calls
from .doors import APPROVERS


async def _until(run: Run, state: str, turns: int) -> None:
    while (info := await run.info()).state != state or info.turns < turns:
        expect(f"A run that should be {state}", info.outcome, None)
        await asyncio.sleep(0.02)


async def _wake(run: Run) -> None:
    """A stalled run may have tried again by itself, and ended."""
    with suppress(RunEnded):
        await run.wake()


async def waking(bench: Bench) -> None:
    turns, what = bench.sized(10, "`wake` after {} turns, to the model's next request")
    doors = bench.doors("wake", 3)
    sleeps = [Reply([("wait", {"seconds": 3600 + n})]) for n in range(len(doors))]
    script = bench.rig.model.script(*reading(turns), *sleeps)
    run = await bench.rig.start(script)
    for turn, door in enumerate(doors, turns + 1):
        await _until(run, "sleeping", turn)
        with bench.timing(what, door):
            await door.wake(run.id)
            while len(script.arrivals) == turn:  # noqa: ASYNC110
                await asyncio.sleep(0.002)
    await expect_calls(what, await finish(run), turns + len(doors))


async def stalls(bench: Bench) -> None:
    count, what = bench.sized(5, "Waking {} stalled runs, until all have ended")
    script = bench.rig.model.script(Reply([("wait", {"seconds": 3600})]))
    runs = [await bench.rig.start(script) for _ in range(count)]
    for run in runs:
        await _until(run, "sleeping", 1)
    script.revoked = True
    for run in runs:
        await run.wake()
    for run in runs:
        await _until(run, "stalled", 1)
    script.revoked = False
    with bench.timing(what, bench.python):
        await asyncio.gather(*map(_wake, runs))
        await asyncio.gather(*map(finish, runs))


async def approvals(bench: Bench) -> None:
    count, what = bench.sized(20, "The inbox, with {} requests")
    script = bench.rig.model.script(Reply([("refund", {"order": 1})]))
    runs = [await bench.rig.start(script) for _ in range(count)]
    requests = [await anext(run.requests()) for run in runs]
    for door in bench.doors("inbox", 3):
        with bench.timing(what, door):
            expect(what, await door.inbox(), count)
    for door, run, request in zip(bench.doors("approve", 2), runs, requests, strict=False):
        with bench.timing("Two approvers of one of them, until its run has ended", door):
            for by in APPROVERS:
                await door.approve(run.id, request.request_id, by)
            await finish(run)
        await expect_calls(what, run, 1)
    with bench.timing("`erase` of those runs, most of them live", bench.python):
        erased = await bench.rig.runs.erase([run.id for run in runs])
    expect(what, (len(erased.removed), await bench.python.inbox()), (count, 0))


async def deciding_a_turn(bench: Bench) -> None:
    count, what = bench.sized(5, "Two approvers of a turn's {} requests at once, until the run has ended")
    # On the command line, each decision would be a process.
    for door in (bench.python, *bench.others):
        script = bench.rig.model.script(Reply([("refund", {"order": n}) for n in range(count)]))
        await _until(run := await bench.rig.start(script), "waiting", 1)
        ids = [each.request_id for each in (await run.status()).pending]
        with bench.timing(what, door):
            await asyncio.gather(*(door.approve(run.id, each, by) for each in ids for by in APPROVERS))
            await finish(run)
        await expect_calls(what, run, count)


JOBS = (waking, stalls, approvals, deciding_a_turn)
