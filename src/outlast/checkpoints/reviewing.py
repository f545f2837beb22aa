"""What a run changed, and whether a folder holds its result. Both need only the store."""

import asyncio
import math
from collections.abc import Iterator
from pathlib import Path

from outlast import settings
from outlast.base.errors import InvalidInput
from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import History, listed
from outlast.core.log.receipts import Receipt
from outlast.core.log.trees import LEFT_OUT, Change, Status, Tree, compare, legible, paths_in
from outlast.store import RunInfo, Store
from outlast.store.objects import Objects

from .files import MAX_FILE
from .ignoring import by_folder
from .patches import patch
from .scanning import Folder, Private, Scan

TOO_LARGE = f"over the limit of {MAX_FILE >> 20} MiB for a file"


class FileDiff(Record):
    """`patch` is empty where there is a `problem`, which says why."""

    path: str
    status: Status
    patch: str = ""
    problem: str | None = None


class Diff(Record):
    """What a run changed, or one turn of it. As a string, it is a patch that `git apply` takes.

    Attributes:
        notes: What the patch leaves out, and why.
        turns: Every turn of the run that changed files.
    """

    files: list[FileDiff]
    notes: list[str]
    turns: list[int]

    def __str__(self) -> str:
        return "".join(each.patch for each in self.files)


async def history_of(store: Store, run_id: str, turn: int | None) -> tuple[RunInfo, History]:
    """Raises `InvalidInput` with the reason, for a run that has no checkpoint."""
    info = await store.info(run_id)
    if turn is not None and not 0 <= turn <= info.turns:
        raise InvalidInput(f'Run "{run_id}" has {info.turns} turns, so it has no turn {turn}.')
    history = await store.read_objects(lambda objects: objects.history(run_id))
    if history.tree:
        return info, history
    place = history.prepared
    if history.checkpoints:
        why = history.checkpoints[-1].problem
    elif place is None or place.owner == run_id:
        why = "It has not begun to work."
    elif place.owner:
        why = f'It works in the folder of run "{place.owner}", which has its changes.'
    elif place.workspace:
        why = "Its agent has no tool that writes, or a release of Outlast that took none ran it."
    else:
        why = "Its agent has no workspace."
    raise InvalidInput(f'Run "{run_id}" has no checkpoints. {why}')


async def diff(store: Store, run_id: str, turn: int | None = None, *, room: int | None = None) -> Diff:
    """With `room`, the patches are for people to read, and stop after so many characters."""
    _, history = await history_of(store, run_id, turn)

    def files(objects: Objects) -> Iterator[FileDiff]:
        left = room or math.inf
        for path, change in history.changes(objects.tree, turn).items():
            problem = why_unrecorded(change)
            text = patch(path, change, objects.read, exact=not room) if left > 0 and not problem else ""
            if not problem and not 0 < len(text) <= left:
                problem = "it is too long to show here, and `outlast diff` has it"
            # One that is not shown counts a little, which bounds the work and leaves room for short ones.
            left -= len(text) // 16 if problem else len(text)
            yield FileDiff(
                path=legible(path), status=change.status, patch="" if problem else text, problem=problem
            )

    return Diff(
        files=await store.read_objects(lambda objects: list(files(objects))),
        notes=notes_on(history, turn),
        turns=sorted({step.turn for step in history.work if not step.undo}),
    )


def why_unrecorded(change: Change) -> str | None:
    if change.recorded:
        return None
    return "it is now ignored, private or unreadable" if LEFT_OUT in change else f"it is {TOO_LARGE}"


def notes_on(history: History, turn: int | None = None) -> list[str]:
    first, notes = next(each for each in history.checkpoints if each.tree), []
    if first.turn:
        notes.append(f"Nothing is recorded from before the end of turn {first.turn}.")
    for each in history.checkpoints:
        if each.problem and (turn is None or turn >= each.turn):
            notes.append(f"Recording stopped at turn {each.turn}. {each.problem}")
        elif turn in (None, each.turn) and each.changed and not each.by_run:
            names = listed(each.paths, each.changed)
            notes.append(
                f"Changes made while the run stood still, at turn {each.turn}, are not its own: {names}."
            )
    if (last := history.checkpoints[-1]).too_large:
        notes.append(
            f"No copy is kept of what is {TOO_LARGE}: {listed(last.too_large, last.too_large_count)}."
        )
    return list(dict.fromkeys(notes))


async def folder_differences(store: Store, receipt: Receipt, folder: Path) -> dict[str, Status]:
    """How a folder differs from the files with which the receipt's run ended. Verify the receipt first."""
    entries = await store.entries(receipt.run_id, kinds=["checkpoint"])
    last = next((each for each in reversed(entries) if each.seq < receipt.seq), None)
    if not isinstance(last, e.Checkpoint) or not (tree := last.tree):
        why = last.problem if isinstance(last, e.Checkpoint) else "The run has no checkpoints."
        raise InvalidInput(f"The receipt has no hash of the workspace to check a folder against. {why}")
    if not folder.is_dir():
        raise InvalidInput(f"{folder} is not a folder.")
    paths = await store.read_objects(lambda objects: list(paths_in(objects.tree, tree)))
    private = Private(last.denied, (settings.home(), *store.database.files))
    top = (await asyncio.to_thread(Scan, str(folder.resolve()), private, None, by_folder("", paths))).top
    scanned = dict(_trees(top))

    def differences(objects: Objects) -> dict[str, Status]:
        found = compare(lambda digest: scanned.get(digest) or objects.tree(digest), tree, top.digest)
        # Of a file that is too large, only the size is known. A copy of it has another time.
        return {legible(path): each.status for path, each in sorted(found) if not _same_size(each)}

    return await store.read_objects(differences)


def _trees(folder: Folder) -> Iterator[tuple[str, Tree]]:
    yield folder.digest, folder.tree
    for each in folder.folders.values():
        yield from _trees(each)


def _same_size(change: Change) -> bool:
    old, new = change
    return bool(old and new and not old.mode and old.digest.split(":")[0] == new.digest.split(":")[0])
