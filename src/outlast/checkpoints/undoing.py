"""Putting back the files that a run changed. It needs the store and the folder, and no worker."""

import asyncio
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from outlast import settings
from outlast.base.errors import InvalidInput, OutlastError, RunLive
from outlast.base.records import Record
from outlast.base.redaction import Redactor, in_environment, is_distinctive
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import History, Net, first_names
from outlast.core.log.trees import Change, Status, Tree, build, legible, paths_in
from outlast.store import Store
from outlast.store.journal import Transaction
from outlast.store.objects import Objects

from . import files
from .recording import save_most
from .reviewing import history_of, notes_on, why_unrecorded

EDITED = "someone else has changed it too"


class Undo(Record):
    """What an undo does.

    Attributes:
        files: What it does to each file in `workspace`.
        kept: Why each other file that the run changed stays as it is.
        notes: What the run's checkpoints lack.
    """

    workspace: str
    files: dict[str, Status]
    kept: dict[str, str]
    notes: list[str]


@dataclass(frozen=True, slots=True)
class Plan:
    """An undo that is worked out and not yet done. Each change is from the file as it is now."""

    store: Store
    run_id: str
    seq: int
    how: str
    changes: dict[str, Change]
    folders: set[str]
    shown: Undo

    async def carry_out(self, *, by: str | None, via: str) -> Undo:
        """What is replaced is in the store before any file is touched."""
        if not self.changes:
            return self.shown
        trees: dict[str, Tree] = {}
        before = build(((path, each.old) for path, each in self.changes.items()), trees)
        after = build(((path, each.new) for path, each in self.changes.items()), trees)
        last = await save_most(self.store, self.run_id, self._contents(trees))
        facts = {"changed": len(self.changes), "paths": first_names(self.changes), "by": by, "via": via}

        def record(tx: Transaction) -> None:
            if tx.seq != self.seq:
                raise OutlastError(f'Run "{self.run_id}" has moved on, so nothing was changed. Try again.')
            tx.put_objects(last, [before, after])
            tx.append(e.Undone(before=before, after=after, how=self.how).replace(**facts))

        await self.store.journal.transact(self.run_id, record)
        root = self.shown.workspace
        failed = await self.store.read_objects(
            lambda found: files.apply(root, self.changes, found.read, self.folders)
        )
        kept = self.shown.kept | {legible(path): why for path, why in failed.items()}
        return self.shown.replace(
            files={k: v for k, v in self.shown.files.items() if k not in kept}, kept=kept
        )

    def _contents(self, trees: dict[str, Tree]) -> Iterator[tuple[str, bytes | Tree]]:
        for path, change in self.changes.items():
            file, data = files.read(self.shown.workspace, path)
            if file != change.old:
                raise OutlastError(f'"{legible(path)}" has just changed, so nothing was undone. Try again.')
            if file:
                yield file.digest, data
        yield from trees.items()


async def plan_undo(store: Store, run_id: str, turn: int | None, *, redo: bool, force: bool) -> Plan:
    if redo and turn is not None:
        raise InvalidInput("A redo reverses the last undo, so it takes no turn.")
    if (await store.info(run_id)).state != "ended":
        raise RunLive(run_id)
    info, history = await history_of(store, run_id, turn)
    if info.root_id and (await store.info(info.root_id)).state != "ended":
        raise RunLive(info.root_id)
    root = _folder(run_id, history)
    steps = [each for each in history.steps if each.comes_after(turn or 0)]
    how = f"as they were after turn {turn}" if turn else "as they were at the start"
    if redo:
        steps, how = [each for each in history.steps if each.undo][-1:], "as they were before the last undo"
        if not steps:
            raise InvalidInput(f'Run "{run_id}" has not been undone, so there is nothing to redo.')
    whole = [each.tree for each in history.up_to(info.turns if redo else turn or 0) if each.tree]

    def look(objects: Objects) -> tuple[Net, set[str]]:
        return history.net(objects.tree, steps), {
            path for tree in whole[-1:] for path in paths_in(objects.tree, tree)
        }

    net, folders = await store.read_objects(look)
    changes, kept = await asyncio.to_thread(_against_folder, root, net, force=force)
    statuses = {legible(path): each.status for path, each in changes.items()}
    shown = Undo(workspace=root, files=statuses, kept=kept, notes=notes_on(history))
    return Plan(store, run_id, info.seq, how, changes, folders, shown)


def _folder(run_id: str, history: History) -> str:
    place = history.prepared
    if not place or not place.workspace or place.owner != run_id:
        raise InvalidInput(f'Run "{run_id}" never got a folder of its own, so there is nothing to undo.')
    if place.host not in (None, settings.host()):
        raise InvalidInput(
            f'The workspace of run "{run_id}" is {place.workspace} on "{place.host}", and this machine is '
            f'"{settings.host()}". Undo it there, or set OUTLAST_HOST if this machine has the same folder.'
        )
    if not Path(place.workspace).is_dir() or Path(place.workspace).is_symlink():
        raise InvalidInput(
            f"The run's workspace, {place.workspace}, is no longer a folder on this machine. "
            "If it has moved, move it back, or resume the run in its new place."
        )
    return place.workspace


def _against_folder(root: str, net: Net, *, force: bool) -> tuple[dict[str, Change], dict[str, str]]:
    changes, kept = {}, {}
    redactor = Redactor(filter(is_distinctive, in_environment(os.environ)))
    for path, (wanted, expected) in sorted(net.changes.items()):
        now, data = files.read(root, path)
        # An undo that was cut short has left some files as they were before it.
        ours = now in net.undone.get(path, (expected,)) and path not in net.mixed
        if now == wanted or (wanted == expected and not ours and not force):
            continue
        if why := why_unrecorded(Change(wanted, expected)) or why_unrecorded(Change(now, wanted)):
            kept[legible(path)] = f"there is no copy, as {why}"
        elif not (ours or force):
            kept[legible(path)] = EDITED
        elif not ours and redactor.data(data) != data:
            kept[legible(path)] = "it now holds a secret, so no copy of it can be kept"
        else:
            changes[path] = Change(now, wanted)
    return changes, kept
