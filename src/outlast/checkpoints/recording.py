"""Saving a workspace to the store, and making a folder hold what was saved."""

import asyncio
import contextlib
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from outlast.base.errors import OutlastError
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import first_names, listed
from outlast.core.log.trees import Tree, compare, paths_in
from outlast.store import Store
from outlast.store.objects import BATCH, MissingObject, Objects, Packed

from . import files
from .ignoring import Names, by_folder
from .scanning import Folder, Private, Scan, TooLarge

_BATCH_BYTES = 4 << 20
# How many files and folders a worker remembers the times of, over all its workspaces.
_REMEMBERED = 300_000
_TRIES = 5


class _Moving(Exception):
    """A file changed between its scan and its saving."""


@dataclass(frozen=True, slots=True)
class Taken:
    """A checkpoint, with the last of its objects, which are stored in the transaction that appends it."""

    entry: e.Checkpoint
    objects: list[Packed]


class Recorder:
    """One for each worker. It keeps names, times and digests in memory, and no content."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._scanned: OrderedDict[object, tuple[Folder, Names, int]] = OrderedDict()

    async def take(
        self, run_id: str, root: str, private: Private, since: str | None, restored: str | None = None
    ) -> Taken:
        """A workspace that cannot be recorded gives a checkpoint with no tree, which says why.

        The files of a tree that was `restored` here count as tracked, as git's index did not come too.
        """
        why = "The files kept changing while they were read."
        for _ in range(_TRIES):
            try:
                with contextlib.suppress(_Moving, MissingObject):
                    return await self._save(run_id, await self.scan(root, private, restored), private, since)
            except (TooLarge, OSError) as error:
                why = (
                    f"The workspace cannot be read: {error.strerror}."
                    if isinstance(error, OSError)
                    else str(error)
                )
                break
        return Taken(e.Checkpoint(problem=why, denied=private.denied), [])

    async def restore(self, run_id: str, root: str, private: Private, tree: str) -> str:
        """Make the folder's files those of the tree. Returns a tree of what it held, which is saved first."""
        paths = await self._store.read_objects(lambda objects: set(paths_in(objects.tree, tree)))
        scan = await self.scan(root, private, tree)
        held = await self._save(run_id, scan, private, None)
        await self._store.put_objects(run_id, held.objects, [scan.top.digest])

        def write(objects: Objects) -> dict[str, str]:
            changes = {
                path: each for path, each in compare(objects.tree, scan.top.digest, tree) if each.recorded
            }
            failed = files.apply(root, changes, objects.read, paths)
            for path in paths:
                if path.endswith("/"):
                    with contextlib.suppress(OSError), files.open_parent(root, path, create=True):
                        pass
            return failed

        if failed := await self._store.read_objects(write):
            raise OutlastError(f"{listed(first_names(failed), len(failed))} could not be restored in {root}")
        return scan.top.digest

    async def scan(self, root: str, private: Private, restored: str | None = None) -> Scan:
        """Reads only the files that have changed since this worker's last scan of the folder."""
        key = (root, private.denied, restored)
        previous, wanted, _ = self._scanned.get(key) or (None, {}, 0)
        if restored and not previous:
            wanted = await self._store.read_objects(
                lambda objects: by_folder("", paths_in(objects.tree, restored))
            )
        scan = await asyncio.to_thread(Scan, root, private, previous, wanted)
        self._scanned[key] = (scan.top, wanted, scan.names + 100)
        self._scanned.move_to_end(key)
        while sum(size for *_, size in self._scanned.values()) > _REMEMBERED:
            self._scanned.popitem(last=False)
        return scan

    async def _save(self, run_id: str, scan: Scan, private: Private, since: str | None) -> Taken:
        def look(objects: Objects) -> tuple[dict[str, Tree | str], list[str]]:
            new = _missing(objects, scan.top)

            def load(digest: str) -> Tree:
                return tree if isinstance(tree := new.get(digest), Tree) else objects.tree(digest)

            return new, [path for path, _ in compare(load, since, scan.top.digest)] if since else []

        new, changed = await self._store.read_objects(look)
        contents = (
            (digest, each if isinstance(each, Tree) else _content(scan, digest, each))
            for digest, each in new.items()
        )
        entry = e.Checkpoint(
            tree=scan.top.digest,
            sha256=scan.top.sha256,
            files=scan.top.files,
            changed=len(changed),
            paths=first_names(changed),
            too_large=first_names(scan.top.too_large),
            too_large_count=len(scan.top.too_large),
            denied=private.denied,
        )
        return Taken(entry, await save_most(self._store, run_id, contents))


async def save_most(store: Store, run_id: str, contents: Iterable[tuple[str, bytes | Tree]]) -> list[Packed]:
    """Store the objects in order, a batch at a time, and return the last batch for the caller to store."""
    rest = iter(contents)
    while True:
        batch, full = await asyncio.to_thread(_pack, rest)
        if not full:
            return batch
        await store.put_objects(run_id, batch, [each.digest for each in batch])


def _pack(contents: Iterator[tuple[str, bytes | Tree]]) -> tuple[list[Packed], bool]:
    batch, size = [], 0
    for digest, content in contents:
        batch.append(Packed.of(digest, content))
        size += len(batch[-1].data)
        if size >= _BATCH_BYTES or len(batch) == BATCH:
            return batch, True
    return batch, False


def _missing(objects: Objects, top: Folder) -> dict[str, Tree | str]:
    """What the store lacks, each before all that holds it. A file is given as its path."""
    folders: list[tuple[str, Folder]] = []
    level = [("", top)]
    while level:
        absent = objects.missing(each.digest for _, each in level)
        folders += (level := [(path, each) for path, each in level if each.digest in absent])
        level = [(f"{path}{name}/", child) for path, each in level for name, child in each.folders.items()]
    paths = {
        file.digest: path + name
        for path, each in folders
        for name, file in each.tree.files.items()
        if file.mode
    }
    new: dict[str, Tree | str] = {digest: paths[digest] for digest in objects.missing(paths)}
    return new | {each.digest: each.tree for _, each in reversed(folders)}


def _content(scan: Scan, digest: str, path: str) -> bytes:
    if digest in scan.fresh:
        return scan.fresh[digest]
    file, data = files.read(scan.root, path)
    if file is None or file.digest != digest:
        raise _Moving
    return data
