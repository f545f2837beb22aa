"""Reading a workspace into a tree. A file is read again only if its size or times have changed."""

import json
import os
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from outlast.base.errors import OutlastError
from outlast.base.folders import FOLDER
from outlast.base.redaction import Redactor
from outlast.core.log.checkpoints import denies
from outlast.core.log.trees import LEFT_OUT, File, Tree, file_digest, mark, tree_digest
from outlast.core.policy.guarded import is_secret
from outlast.core.policy.rules import Rule

from .files import read_in
from .ignoring import Ignores, Names

MAX_NAMES = 100_000
MAX_BYTES = 256 << 20
_MAX_DEPTH = 100
# A file can change twice within one tick of its clock, so times as recent as this prove nothing.
SETTLED_NS = 2_000_000_000

Stamp = tuple[int, int, int, int]


class TooLarge(OutlastError):
    def __init__(self, limit: str) -> None:
        super().__init__(f"The workspace is over the limit of {limit} for a checkpoint, ignored files aside.")


@dataclass(frozen=True, slots=True)
class Private:
    """What no checkpoint may hold, besides files with a secret's name.

    Attributes:
        reserved: Outlast's own data.
        redactor: Knows the worker's secrets. A file that has one in it is left out.
        origin: The folder that the workspace may be a copy of. What git ignores there is left out.
    """

    denied: tuple[Rule, ...] = ()
    reserved: tuple[Path, ...] = ()
    redactor: Redactor | None = None
    origin: str | None = None

    @property
    def reserved_files(self) -> set[str]:
        endings = ("", "-wal", "-shm", "-journal", ".lock")
        return {f"{path}{ending}" for path in self.reserved for ending in endings}


class _Chosen(NamedTuple):
    """A folder's names, sorted out under `rules`. `folders` says of each whether it is ignored itself."""

    rules: object
    files: list[str]
    folders: dict[str, bool]
    left_out: list[str]


@dataclass(frozen=True, slots=True)
class Folder:
    """A folder as it was scanned, with all that is below it.

    Attributes:
        sha256: A hash of the recorded files' paths, modes and content, and of nothing else.
        names: Whether each name in it is a folder.
        stamp, stamps: Its own and its files' size and times. None for those that are too recent to trust.
    """

    tree: Tree
    digest: str
    sha256: str
    files: int
    too_large: list[str]
    folders: dict[str, "Folder"]
    names: dict[str, bool]
    chosen: _Chosen
    stamp: Stamp | None
    stamps: dict[str, Stamp | None]
    own_bytes: int


class Scan:
    """Raises `TooLarge`. What is `wanted` is taken even if it is ignored. Its paths are from the root.

    Attributes:
        fresh: The content of files that changed just now, and so may change again before they are saved.
    """

    def __init__(
        self, root: str, private: Private, previous: Folder | None = None, wanted: Names | None = None
    ) -> None:
        self.root, self._private = root.rstrip("/") + "/", private
        self.fresh: dict[str, bytes] = {}
        self.names = self._bytes = 0
        self._settled = time.time_ns() - SETTLED_NS
        self._wanted = wanted or {}
        self._reserved, self._denied = private.reserved_files, denies(private.denied)
        self.top = self._visit(os.open(root, FOLDER), "", Ignores.above(self.root, private.origin), previous)

    def _visit(self, handle: int, prefix: str, ignores: Ignores, old: Folder | None) -> Folder:
        try:
            stamp = _stamp(os.fstat(handle))
            names = old.names if old and old.stamp == stamp else _list(handle)
            self._count(names=len(names))
            ignores = ignores.entering(full := self.root + prefix, names)
            rules = (ignores.patterns, ignores.everything, ignores.tracked_in(full), self._wanted.get(prefix))
            known = old and old.chosen.rules == rules and (old.names is names or old.names == names)
            chosen = old.chosen if old and known else self._choose(prefix, names, ignores, rules)
            folders = {}
            for name, ignored in chosen.folders.items():
                inside = replace(ignores, everything=ignored) if ignored != ignores.everything else ignores
                try:
                    child = os.open(name, FOLDER, dir_fd=handle)
                except (FileNotFoundError, NotADirectoryError, PermissionError):
                    continue
                folders[name] = self._visit(child, f"{prefix}{name}/", inside, old and old.folders.get(name))
            stamps = _stamps(handle, chosen.files)
            if (
                old
                and (old.chosen is chosen and old.stamp == stamp and old.stamps == stamps)
                and len(folders) == len(old.folders)
                and all(old.folders.get(name) is each for name, each in folders.items())
            ):
                self._count(size=old.own_bytes)
                return old
            files, size = self._read(handle, stamps, old)
        finally:
            os.close(handle)
        unread = [name for name, each in files.items() if each == LEFT_OUT]
        left_out = frozenset(map(mark, (*chosen.left_out, *unread, *chosen.folders.keys() - folders.keys())))
        files = {name: each for name, each in files.items() if each != LEFT_OUT}
        tree = Tree(files, {name: each.digest for name, each in folders.items()}, left_out)
        recorded = {name: f"{each.mode:o} {each.digest}" for name, each in files.items() if each.mode}
        below = {name: each.sha256 for name, each in folders.items() if each.files}
        return Folder(
            tree=tree,
            digest=tree_digest(tree.encode()),
            sha256=file_digest(json.dumps(recorded | below, sort_keys=True).encode()),
            files=len(recorded) + sum(each.files for each in folders.values()),
            too_large=[
                *(prefix + name for name in files.keys() - recorded.keys()),
                *(path for each in folders.values() for path in each.too_large),
            ],
            folders=folders,
            names=names,
            chosen=chosen,
            stamp=self._trusted(stamp),
            stamps={name: self._trusted(each) for name, each in stamps.items()},
            own_bytes=size,
        )

    def _choose(self, prefix: str, names: dict[str, bool], ignores: Ignores, rules: object) -> _Chosen:
        chosen, full = _Chosen(rules, [], {}, []), self.root + prefix
        kept = ignores.tracked_in(full).union(self._wanted.get(prefix, ()))
        if prefix.count("/") > _MAX_DEPTH:
            raise TooLarge(f"{_MAX_DEPTH} nested folders")
        for name, is_folder in names.items():
            ignored = ignores.match(full + name, is_folder=is_folder)
            if (
                (ignored and name not in kept)
                or name.lower() == ".git"
                or full + name in self._reserved
                or is_secret(prefix + name + "/" * is_folder)
                or self._denied(prefix + name)
            ):
                chosen.left_out.append(name)
            elif is_folder:
                chosen.folders[name] = ignored
            else:
                chosen.files.append(name)
        return chosen

    def _read(self, handle: int, stamps: dict[str, Stamp], old: Folder | None) -> tuple[dict[str, File], int]:
        files, before, redactor = {}, self._bytes, self._private.redactor
        for name, stamp in stamps.items():
            if old and old.stamps.get(name) == stamp:
                file = old.tree.file(name)
            else:
                file, data = read_in(handle, name)
                if redactor and redactor.data(data) != data:
                    file = LEFT_OUT
                elif file and file.mode and not self._trusted(stamp):
                    self.fresh[file.digest] = data
            if file:
                files[name] = file
                self._count(size=stamp[0] if file.mode else 0)
        return files, self._bytes - before

    def _trusted(self, stamp: Stamp) -> Stamp | None:
        return stamp if stamp[1] < self._settled else None

    def _count(self, *, names: int = 0, size: int = 0) -> None:
        self.names, self._bytes = self.names + names, self._bytes + size
        if self.names > MAX_NAMES:
            raise TooLarge(f"{MAX_NAMES:,} files and folders")
        if self._bytes > MAX_BYTES:
            raise TooLarge(f"{MAX_BYTES >> 20} MiB")


def _list(handle: int) -> dict[str, bool]:
    with os.scandir(handle) as found:
        return {each.name: each.is_dir(follow_symlinks=False) for _, each in zip(range(MAX_NAMES + 1), found)}  # noqa: B905


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_ctime_ns, status.st_mtime_ns, status.st_ino


def _stamps(handle: int, names: list[str]) -> dict[str, Stamp]:
    stamps = {}
    for name in names:
        # This loop is most of a scan's time, and `suppress` would add a third to it.
        try:  # noqa: SIM105
            stamps[name] = _stamp(os.lstat(name, dir_fd=handle))
        except (FileNotFoundError, PermissionError):
            pass
    return stamps
