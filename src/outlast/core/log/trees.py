"""A workspace as a Merkle tree: each folder names its files and folders by their digests."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PLAIN, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
Status = Literal["added", "modified", "deleted"]


@dataclass(frozen=True, slots=True)
class File:
    """`mode` is git's, or 0 when there is no copy. A file that is too large then has its size and time as
    `digest`. `permissions` are for making the file again, and are no part of what it is.
    """

    mode: int
    digest: str
    permissions: int = field(default=0o644, compare=False)


LEFT_OUT = File(0, "")


@dataclass(frozen=True, slots=True)
class Tree:
    """`left_out` has a `mark` for each name that is there but not recorded, so none is later taken as new."""

    files: Mapping[str, File] = field(default_factory=dict)
    folders: Mapping[str, str] = field(default_factory=dict)
    left_out: frozenset[str] = frozenset()

    def encode(self) -> bytes:
        files = {name: (each.mode, each.digest, each.permissions) for name, each in self.files.items()}
        return json.dumps([files, self.folders, sorted(self.left_out)], sort_keys=True).encode()

    @classmethod
    def decode(cls, data: bytes) -> "Tree":
        files, folders, left_out = json.loads(data)
        return cls({name: File(*each) for name, each in files.items()}, folders, frozenset(left_out))

    @property
    def children(self) -> set[str]:
        return {*self.folders.values(), *(each.digest for each in self.files.values() if each.mode)}

    def file(self, name: str) -> File | None:
        return self.files.get(name) or (LEFT_OUT if self.left_out and mark(name) in self.left_out else None)


Load = Callable[[str], Tree]


class Change(NamedTuple):
    """None means that there is no such file."""

    old: File | None
    new: File | None

    @property
    def status(self) -> Status:
        return "added" if self.old is None else "deleted" if self.new is None else "modified"

    @property
    def recorded(self) -> bool:
        return all(side is None or side.mode for side in self)


def file_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def tree_digest(data: bytes) -> str:
    """It differs from that of a file with the same bytes."""
    return f"t{file_digest(data)}"


def mark(name: str) -> str:
    return file_digest(ascii(name).encode())[:16]


def legible(path: str) -> str:
    """A name that is not UTF-8 has its other bytes spelled out."""
    return path.encode(errors="surrogateescape").decode(errors="backslashreplace")


def compare(load: Load, old: str | None, new: str | None, prefix: str = "") -> Iterator[tuple[str, Change]]:
    """The files that differ. One that was left out before is not among them, as nothing is known of it."""
    if old == new:
        return
    before, after = load(old) if old else Tree(), load(new) if new else Tree()
    for name in before.files.keys() | after.files.keys():
        if (was := before.file(name)) not in (now := after.file(name), LEFT_OUT):
            yield prefix + name, Change(was, now)
    for name in before.folders.keys() | after.folders.keys():
        if before.file(name) != LEFT_OUT:
            inside = compare(load, before.folders.get(name), after.folders.get(name), f"{prefix}{name}/")
            lost = after.file(name) == LEFT_OUT
            yield from ((path, each._replace(new=LEFT_OUT) if lost else each) for path, each in inside)


def vanished(load: Load, old: str, new: str | None, prefix: str = "") -> Iterator[tuple[str, str]]:
    """The folder and the `mark` of each name that was left out, and has since been moved or deleted."""
    if old == new:
        return
    before, after = load(old), load(new) if new else Tree()
    if gone := before.left_out - after.left_out:
        yield from ((prefix, each) for each in gone.difference(map(mark, (*after.files, *after.folders))))
    for name, child in before.folders.items():
        if after.file(name) != LEFT_OUT:
            yield from vanished(load, child, after.folders.get(name), f"{prefix}{name}/")


def paths_in(load: Load, digest: str, prefix: str = "") -> Iterator[str]:
    """Every file and folder. A folder's path ends with a slash."""
    tree = load(digest)
    yield from (prefix + name for name in tree.files)
    for name, child in tree.folders.items():
        yield f"{prefix}{name}/"
        yield from paths_in(load, child, f"{prefix}{name}/")


def build(files: Iterable[tuple[str, File | None]], trees: dict[str, Tree]) -> str:
    """The digest of a tree of only these files. Its folders are added to `trees`, the innermost first."""
    here: dict[str, File] = {}
    below: dict[str, list[tuple[str, File]]] = {}
    for path, file in files:
        name, _, rest = path.partition("/")
        if file and rest:
            below.setdefault(name, []).append((rest, file))
        elif file:
            here[name] = file
    tree = Tree(here, {name: build(inside, trees) for name, inside in below.items()})
    trees[digest := tree_digest(tree.encode())] = tree
    return digest
