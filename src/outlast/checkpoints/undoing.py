"""Putting back the files that a run changed. It needs the store and the folder, and no worker."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from outlast import settings
from outlast.base.errors import InvalidInput, OutlastError, RunLive
from outlast.base.records import Record
from outlast.base.redaction import Redactor, in_environment, is_distinctive
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import History, Net, first_names, listed, lost_in
from outlast.core.log.trees import (
    LEFT_OUT,
    Change,
    File,
    Status,
    Tree,
    build,
    compare,
    legible,
    mark,
    paths_in,
)
from outlast.store import Store
from outlast.store.journal import Transaction
from outlast.store.objects import Objects

from . import files
from .recording import save_most
from .reviewing import history_of, notes_on, why_unrecorded
from .scanning import SETTLED_NS

EDITED = "someone else has changed it too"
UNWATCHED = "it is now ignored or private, so someone else may have changed it"
MOVED_IN = "it may be a file of yours that was ignored, and that the run moved here"
FORCEABLE = {EDITED, UNWATCHED, MOVED_IN}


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


@dataclass(frozen=True, slots=True)
class _Base:
    """The checkpoint that an undo goes back to. It tells a file that the run made from one that it moved in.

    Attributes:
        lost: The marks of the names that it left out, and that are no longer in their place.
    """

    paths: set[str]
    digests: set[str]
    lost: set[str]
    taken_ns: float

    def may_lack(self, root: str, path: str, file: File) -> bool:
        """A move keeps a file's time, and most keep its name or that of a folder above it."""
        if file.digest in self.digests:
            return False
        with suppress(OSError):
            if os.lstat(f"{root}/{path}").st_mtime_ns < self.taken_ns - SETTLED_NS:
                return True
        return not self.lost.isdisjoint(map(mark, path.split("/")))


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
    whole = [each for each in history.up_to(info.turns if redo else turn or 0) if each.tree]
    last = whole[-1] if whole else next(each for each in history.checkpoints if each.tree)

    def look(objects: Objects) -> tuple[Net, _Base, set[str]]:
        lost = lost_in(objects.tree, steps)
        base = _Base(
            paths=set(paths_in(objects.tree, last.tree or "")),
            digests={each.new.digest for _, each in compare(objects.tree, None, last.tree) if each.new},
            lost={name for _, name in lost},
            taken_ns=last.at.timestamp() * 1e9,
        )
        return history.net(objects.tree, steps), base, {folder or "./" for folder, _ in lost}

    net, base, emptier = await store.read_objects(look)
    changes, kept = await asyncio.to_thread(_against_folder, root, net, base, force=force)
    notes = notes_on(history)
    if emptier:
        names = listed(first_names(emptier), len(emptier))
        notes.append(f"The run moved or deleted ignored or private files in {names}. They are not put back.")
    statuses = {legible(path): each.status for path, each in changes.items()}
    shown = Undo(workspace=root, files=statuses, kept=kept, notes=notes)
    return Plan(store, run_id, info.seq, how, changes, base.paths, shown)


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


def _against_folder(
    root: str, net: Net, base: _Base, *, force: bool
) -> tuple[dict[str, Change], dict[str, str]]:
    changes, kept = {}, {}
    redactor = Redactor(filter(is_distinctive, in_environment(os.environ)))
    for path, (wanted, expected) in sorted(net.changes.items()):
        now, data = files.read(root, path)
        # An undo that was cut short has left some files as they were before it.
        ours = now in net.undone.get(path, (expected,)) and path not in net.mixed
        if now == wanted or (wanted == expected and not ours and not force):
            continue
        if why := why_unrecorded(Change(now, wanted)):
            kept[legible(path)] = f"there is no copy, as {why}"
        elif not (ours or force):
            kept[legible(path)] = UNWATCHED if expected == LEFT_OUT else EDITED
        elif now and not (wanted or force) and base.may_lack(root, path, now):
            kept[legible(path)] = MOVED_IN
        elif not ours and redactor.data(data) != data:
            kept[legible(path)] = "it now holds a secret, so no copy of it can be kept"
        else:
            changes[path] = Change(now, wanted)
    return changes, kept
