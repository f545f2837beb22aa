"""Jobs on the record: encrypting it, and removing runs."""

import asyncio
import secrets
from contextlib import closing
from dataclasses import replace

from outlast import Runs, Store

from ..model import reading
from .bench import Bench, expect, expect_calls, worker
from .doors import CommandLine, Python
from .inputs import source_text


async def encryption(bench: Bench) -> None:
    turns, what = bench.sized(10, "A run of {} turns with a store key")
    url, key = f"sqlite:///{bench.rig.home}/keyed{bench.times}.db", secrets.token_hex(32)
    with closing(Store(url, keys=key)) as store:
        queue, env = f"keyed{bench.times}", {**bench.rig.env, "OUTLAST_STORE": url, "OUTLAST_STORE_KEY": key}
        rig = replace(bench.rig, env=env, runs=Runs(bench.rig.runs.client, store=store, task_queue=queue))
        async with worker(rig, queue) as served:
            keyed = replace(bench, rig=rig, servers=[served.process])
            await rig.play(rig.model.script(*reading(2)))
            for door in (Python(rig), CommandLine(rig)):
                run = await keyed.play(what, door, "plain", rig.model.script(*reading(turns)))
                await expect_calls(what, run, turns)


async def removing(bench: Bench) -> None:
    count, what = bench.sized(5, "of {} ended runs")
    runs, script = bench.rig.runs, bench.rig.model.script(*reading(2))
    for name, door, remove in (
        ("prune", bench.python, runs.store.prune),
        ("prune", bench.command, lambda ids: bench.command("prune", *ids)),
        ("erase", bench.python, runs.erase),
        ("erase", bench.command, lambda ids: bench.command("erase", "--yes", *ids)),
    ):
        ids = [run.id for run in await asyncio.gather(*(bench.rig.play(script) for _ in range(count)))]
        with bench.timing(f"`{name}` {what}", door):
            await remove(ids)
        expect(name, await runs.store.infos(ids), {})


async def erasing_unserved(bench: Bench) -> None:
    count, what = bench.sized(5, "`erase` of {} runs that no worker serves")
    runs = Runs(bench.rig.runs.client, store=bench.rig.runs.store, task_queue="unserved")
    ids = [(await runs.start("plain", source_text(n))).id for n in range(count)]
    with bench.timing(what, bench.python):
        expect(what, (await runs.erase(ids)).removed, ids)


JOBS = (encryption, removing, erasing_unserved)
