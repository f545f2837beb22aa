"""Jobs that are one whole run."""

import json
from collections.abc import Callable

from ..model import Reply, reading
from .bench import Bench, expect, expect_calls
from .doors import Door
from .inputs import photo, screenshot, source_text


def _paying(count: int) -> list[Reply]:
    return [Reply([("pay", {"order": n})]) for n in range(count)]


async def _attach(bench: Bench, what: str, make: Callable[[int], bytes], *, large: bool) -> None:
    count, what = bench.sized(1, what)
    files = [bench.rig.home / f"picture{n}" for n in range(count)]
    for n, file in enumerate(files):
        file.write_bytes(make(n))
    # Ten photos are more than Temporal or the console takes in one request.
    for door in (bench.python, bench.command) if large else bench.doors("run"):
        script = bench.rig.model.script(*reading(3))
        script.prompts = []
        await bench.play(what, door, "plain", script, *files)
        expect(what, script.prompts[-1].count(b"data:image/"), count)


async def attachments(bench: Bench) -> None:
    await _attach(bench, "A run of 3 turns with {} screenshots", screenshot, large=False)
    await _attach(bench, "A run of 3 turns with {} photos to scale down", photo, large=True)


async def typed_answer(bench: Bench) -> None:
    count, what = bench.sized(100, "A typed answer of {} items")
    lines = [line for n in range(count) for line in source_text(n % 200).splitlines()[n % 20 :][:1]]
    answer = {"lines": [{"path": f"src/part{n}.py", "number": n, "text": t} for n, t in enumerate(lines)]}
    for door in bench.doors("run"):
        script = bench.rig.model.script(Reply(lines=0, text=json.dumps(answer)))
        run = await bench.play(what, door, "typed", script)
        expect(what, (await run.result()).output, answer)


async def compaction(bench: Bench) -> None:
    turns, what = bench.sized(20, "A run of {} turns that keeps compacting")
    for door in (bench.python, bench.command):
        run = await bench.play(what, door, "cramped", bench.rig.model.script(*reading(turns)))
        await expect_calls(what, run, turns)
        expect(what, bool(await bench.rig.runs.store.entries(run.id, kinds=["compaction"])), turns >= 20)


async def repeats(bench: Bench) -> None:
    count, what = bench.sized(10, "A run of {} payments, and a repeat that is caught")
    script = bench.rig.model.script(*_paying(count), *_paying(1))
    run = await bench.play(what, bench.python, "unattended", script)
    expect(what, [call.started_at is not None for call in await run.tool_calls()], [True] * count + [False])


async def caps(bench: Bench) -> None:
    turns, what = bench.sized(10, "A run of {} turns under a cap")
    before = await bench.rig.runs.spend(labels={"tenant": "acme"})
    await bench.play(what, bench.python, "capped", bench.rig.model.script(*reading(turns)))
    with bench.timing("`spend` after it", bench.python):
        after = await bench.rig.runs.spend(labels={"tenant": "acme"})
    expect(what, after.calls - before.calls, turns + 1)


async def _tree(bench: Bench, what: str, door: Door, tasks: list[str], payments: int) -> None:
    script = bench.rig.model.script(Reply([("lead", {"task": task}) for task in tasks]))
    run = await bench.play(what, door, "lead", script)
    members = await bench.rig.runs.list(root=run.id, limit=None)
    calls = [call for each in members for call in await bench.rig.runs.store.tool_calls(each.run_id)]
    expect(what, [call.status for call in calls if call.tool == "pay"], ["ok"] * payments)


async def trees(bench: Bench) -> None:
    script = bench.rig.model.script
    count, what = bench.sized(3, "A run with {} sub-agents that each pay")
    for door in bench.doors("run"):
        await _tree(bench, what, door, [script(reply).task for reply in _paying(count)], count)
    count, what = bench.sized(10, "A run with {} payments by a sub-agent three levels down")
    task = script(*_paying(count)).task
    for _ in range(2):
        task = script(Reply([("lead", {"task": task})])).task
    await _tree(bench, what, bench.python, [task], count)


JOBS = (attachments, typed_answer, compaction, repeats, caps, trees)
