"""Jobs in a git repository."""

import asyncio
import shutil
import time
from itertools import pairwise

from ..model import Call, Reply
from ..rig import finish
from .bench import Bench, expect, expect_calls, new_id
from .inputs import make_repository

_REPEATS = 3


def _steps(times: int) -> dict[str, Call]:
    """In a call, `$N` is the number of its repeat."""
    return {
        "A turn that loads one of 5 and 50 skills": ("read_skill", {"name": "skill-$N"}),
        "A turn that writes a file": ("write_file", {"path": "notes/$N.md", "content": "Done.\n"}),
        "A turn with `git status`": ("shell", {"command": "git status --short # $N"}),
        "A turn with a short command": ("shell", {"command": "echo $N"}),
        "A turn with a read-only command": ("shell", {"command": "ls # $N", "read_only": True}),
        "A turn with 100 kB and 1 MB of output": (
            "shell",
            {"command": f"echo $N; git ls-files -z | xargs -0 cat | head -c {100_000 * times}"},
        ),
        "A turn that starts a background job": ("shell", {"command": "sleep 60$N", "background": True}),
        "A turn with a short command beside those jobs": ("shell", {"command": "echo again $N"}),
    }


def _numbered(call: Call, n: int) -> Reply:
    name, given = call
    return Reply(
        [(name, {k: v.replace("$N", str(n)) if isinstance(v, str) else v for k, v in given.items()})]
    )


async def turns(bench: Bench) -> None:
    files, what = bench.sized(2000, "The first run in {} files, to its first request")
    await asyncio.to_thread(make_repository, bench.rig.home / f"repo{bench.times}", files, 5 * bench.times)
    steps = [
        (name, _numbered(call, n)) for name, call in _steps(bench.times).items() for n in range(_REPEATS)
    ]
    script = bench.rig.model.script(*(reply for _, reply in steps))
    marks = [(time.time(), bench.cpu())]
    script.heard = lambda: marks.append((time.time(), bench.cpu()))
    run = await bench.rig.play(script, f"coder{bench.times}")
    marks.append((time.time(), bench.cpu()))
    await expect_calls(what, run, len(steps))
    names = [what, *(name for name, _ in steps), "That run's ending"]
    for name, (before, after) in zip(names, pairwise(marks), strict=True):
        bench.note(name, bench.python.name, after[0] - before[0], after[1] - before[1])


async def reviewing(bench: Bench) -> None:
    """It uses the repository that `turns` has made."""
    count, what = bench.sized(10, "A later run there that changes {} files")
    folder, runs = bench.rig.home / f"repo{bench.times}", bench.rig.runs
    line = f"git ls-files -z '*.py' | head -zn {count} | xargs -0 sed -i '1i # Reviewed.'"
    for door in (bench.command, bench.python):
        script = bench.rig.model.script(Reply([("shell", {"command": line})]))
        run = await bench.play(what, door, f"coder{bench.times}", script)
    for door in bench.doors("diff"):
        with bench.timing("Its `diff`", door):
            expect("diff", await door.diff(run.id), count)
    for door in bench.doors("receipt"):
        with bench.timing("Its receipt", door):
            receipt = await door.receipt(run.id)
    (bench.rig.home / "receipt.json").write_text(receipt)
    with bench.timing("`verify` of its folder", bench.command):
        await bench.command("verify", "receipt.json", f"--workspace={folder}")
    for door in bench.doors("fork"):
        with bench.timing("A fork with its files", door):
            await door.fork(run.id, fork_id := new_id())
        await finish(await runs.get(fork_id))
        copy = (await runs.store.entries(fork_id, kinds=["prepared"]))[-1].workspace
        expect("A fork has a folder of its own", copy.startswith(f"{folder}."), True)
        await asyncio.to_thread(shutil.rmtree, copy)
    with bench.timing("Its `undo`", bench.python):
        expect("undo", len((await run.undo()).files), count)
    await run.undo(redo=True)
    with bench.timing("Its `undo`", bench.command):
        await bench.command("undo", run.id, "--yes")
    expect("undo", len((await run.undo(redo=True)).files), count)


JOBS = (turns, reviewing)
