"""How soon a cancel, a token and an approval arrive."""

import asyncio
import re
import time
from statistics import median

from benchmarks.harness.processes import BenchmarkFailed

from outlast import Run

from .figures import Figure, duration, under
from .model import Reply
from .rig import Rig, Sizes, finish, fresh_rig, timed

_TOKENS = 40
# The gaps are no multiple of a polling interval, so samples fall all over one.
_GAP_SECONDS = 0.073


async def measure(sizes: Sizes) -> list[Figure]:
    async with fresh_rig() as rig, rig.warm_worker():
        repeats = range(sizes.repeats)
        stream = [await _cancel(rig, Reply(seconds=100, lines=1000), "text", n) for n in repeats]
        tool = [await _cancel(rig, Reply([("linger", {})]), "dispatch", n) for n in repeats]
        approvals = [await approval_to_tool(await start_asking(rig), settle=0.1) for _ in repeats]
        tokens = await _tokens(rig)
    return [
        under("Cancel to outcome, during a stream", median(stream), 0.5),
        under("Cancel to outcome, during a tool", median(tool), 0.5),
        under("A token from the model to `outlast watch`", median(tokens), 0.15),
        Figure(f"The slowest of {len(tokens)} tokens", duration(max(tokens))),
        under("Approval to tool start", median(approvals), 0.1),
    ]


async def start_asking(rig: Rig) -> Run:
    """A run that has come to wait for approval."""
    run = await rig.start(rig.model.script(Reply([("stamp", {})])))
    await anext(run.requests())
    return run


async def approval_to_tool(run: Run, settle: float = 0) -> float:
    request = await anext(run.requests())
    await asyncio.sleep(settle)
    start = time.time()
    await request.approve(by="benchmark")
    await finish(run)
    (stamped,) = [event.text async for event in run.events() if event.kind == "result"]
    return float(stamped) - start


async def _cancel(rig: Rig, reply: Reply, after: str, repeat: int) -> float:
    run = await rig.start(rig.model.script(reply))
    await anext(event async for event in run.events() if event.kind == after)
    await asyncio.sleep(_GAP_SECONDS * (repeat % 5 + 1))

    async def cancel() -> None:
        await run.cancel()
        if (outcome := (await run.result()).outcome).kind != "cancelled":
            raise BenchmarkFailed(f"A cancelled run ended as {outcome!r}.")

    return await timed(cancel())


async def _tokens(rig: Rig) -> list[float]:
    run = await rig.start(rig.model.script(Reply(seconds=1000 * _GAP_SECONDS, lines=1000)))
    delays: list[float] = []
    attached = None
    async with rig.spawn("watch", run.id) as watch:
        while len(delays) < _TOKENS:
            if not watch.stdout or not (line := await watch.stdout.readline()):
                raise BenchmarkFailed("`outlast watch` ended before it showed enough text.")
            now = time.time()
            attached = attached or now
            if (sent := re.search(rb"sent ([\d.]+)", line)) and float(sent[1]) > attached:
                delays.append(now - float(sent[1]))
    await run.cancel()
    await run.result()
    return delays
