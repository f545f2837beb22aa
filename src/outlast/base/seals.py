"""Hashing the files that a run's checks depend on."""

import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

from wcmatch import glob

from .text import digest

CACHES = frozenset({"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".DS_Store"})
_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.NODOTDIR
_NAMED = 10
_DEEPEST = 200


class Sealing(Protocol):
    """A check, as far as its seals go."""

    @property
    def seal(self) -> Sequence[str]: ...

    @property
    def seal_existing(self) -> Sequence[str]: ...


def seals_of(workspace: Path, checks: Iterable[Sealing]) -> tuple[str, ...]:
    """Their seals, with a `seal_existing` glob replaced by what it matches now."""
    seals = []
    for check in checks:
        found = sorted(glob.glob(check.seal_existing, flags=_FLAGS, root_dir=workspace))
        # A rule cannot spell a backslash or a byte that is not text, but a wildcard matches one.
        seals += [
            *check.seal,
            *(re.sub(r"[\\\udc80-\udcff]", "?", path) for path in found if not CACHES & set(path.split("/"))),
        ]
    return tuple(dict.fromkeys(seals))


def hash_sealed(workspace: Path, seals: Iterable[str]) -> dict[str, str]:
    """The SHA-256 of each sealed file, by its path from the workspace."""
    found: set[str] = set()
    for seal in seals:
        # A name with brackets is a file before it is a pattern.
        literal = os.path.lexists(workspace / seal)
        stem = seal.removesuffix("/**")
        for path in [seal] if literal else glob.iglob(stem, flags=_FLAGS, root_dir=workspace):
            if not CACHES.intersection(path.split("/")):
                found.update(_files(f"{workspace}/", path.rstrip("/"), frozenset()))
    return {
        os.fsencode(path).decode(errors="backslashreplace"): _hash(workspace / path) for path in sorted(found)
    }


def find_breach(contract: Mapping[str, str], now: Mapping[str, str]) -> str | None:
    changes = {
        "edited": [path for path in contract if path in now and now[path] != contract[path]],
        "deleted": [path for path in contract if path not in now],
        "added": [path for path in now if path not in contract],
    }
    parts = [
        f"{how} {', '.join(paths[:_NAMED])}"
        + (f" and {len(paths) - _NAMED} more" if len(paths) > _NAMED else "")
        for how, paths in changes.items()
        if paths
    ]
    return f"Sealed files changed: {'; '.join(parts)}." if parts else None


def _files(root: str, path: str, above: frozenset[str]) -> Iterator[str]:
    """A link to a folder is followed, as a test runner would, and also counts as a file itself."""
    full, children = Path(root + path), []
    try:
        if full.is_symlink() or not full.is_dir():
            yield path
        if full.is_dir() and (real := os.path.realpath(full)) not in above and f"{real}/".startswith(root):
            with os.scandir(full) as listing:
                children = [child for child in listing if child.name not in CACHES]
    except OSError:
        yield path
    for child in children:
        if child.is_file(follow_symlinks=False):
            yield f"{path}/{child.name}"
        elif len(above) < _DEEPEST:
            yield from _files(root, f"{path}/{child.name}", above | {real})
        else:
            yield path


def _hash(file: Path) -> str:
    try:
        if not file.is_file():
            return digest("not a file", ascii(str(file.readlink()) if file.is_symlink() else ""))
        with file.open("rb") as content:
            return hashlib.file_digest(content, "sha256").hexdigest()
    except OSError:
        return digest("unreadable")
