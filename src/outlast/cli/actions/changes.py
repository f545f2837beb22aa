"""The work of `outlast diff` and `undo`. They need no worker and no Temporal."""

import asyncio
import sys

from typer import confirm

from outlast.base.errors import InvalidInput
from outlast.checkpoints import reviewing
from outlast.checkpoints.undoing import FORCEABLE, Undo, plan_undo
from outlast.cli.exits import Exit
from outlast.cli.terminal import Line, err, out, quoted
from outlast.presentation import count
from outlast.store import Store

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_VERBS = {"added": "restore", "modified": "revert", "deleted": "delete"}


async def diff(run_id: str, turn: int | None, *, json: bool) -> None:
    for_people = (sys.stdout.isatty() or bool(out.width)) and not json
    found = await reviewing.diff(Store(), run_id, turn, room=sys.maxsize if for_people else None)
    if json:
        out.json(found)
        return
    if for_people:
        for each in found.files:
            for line in each.patch.split("\n")[:-1]:
                out.lines(quoted(line, _COLOURS.get(line[0], "")))
    else:
        out.exact(str(found))
    left_out = [f"{each.path} was {each.status}, but {each.problem}." for each in found.files if each.problem]
    nothing = [] if found.files else ["No file changed."]
    err.lines([(note, "yellow")] for note in (*nothing, *left_out, *found.notes))


async def undo(
    run_id: str, turn: int | None, *, redo: bool, force: bool, yes: bool, by: str, json: bool
) -> Exit:
    from outlast.cli.live.keyboard import at_terminal

    plan = await plan_undo(Store(), run_id, turn, redo=redo, force=force)
    if not json:
        out.lines(_plan_lines(plan.shown, plan.how))
    if plan.changes and not yes:
        if json or not at_terminal():
            raise InvalidInput(f"This would change {count(len(plan.changes), 'file')}. Add --yes to do it.")
        if not await asyncio.to_thread(confirm, "Go ahead?"):
            return Exit.ERROR
    done = await plan.carry_out(by=by, via="cli")
    lines = [_kept(path, why) for path, why in done.kept.items() if path not in plan.shown.kept]
    said = f"Changed {count(len(done.files), 'file')}. `outlast undo {run_id} --redo` reverses this."
    out.report(done, *lines, [(said if done.files else "Nothing was changed.", "bold")], json=json)
    return Exit.ERROR if done.kept else Exit.OK


def _plan_lines(undo: Undo, how: str) -> list[Line]:
    lines: list[Line] = (
        [[f"To put the files in {undo.workspace} back {how}:"]] if undo.files or undo.kept else []
    )
    lines += ([f"  {_VERBS[status]:<8}", path] for path, status in undo.files.items())
    lines += (_kept(path, why) for path, why in undo.kept.items())
    if FORCEABLE.intersection(undo.kept.values()):
        lines.append(["With --force, files that may be someone else's are changed too, and a copy is kept."])
    return [*lines, *([(note, "yellow")] for note in undo.notes)]


def _kept(path: str, why: str) -> Line:
    return [(f"  {'keep':<8}", "yellow"), f"{path}: {why}"]
