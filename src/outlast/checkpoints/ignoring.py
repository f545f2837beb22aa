"""Which files git would ignore, worked out from its files alone.

Git itself is never run in a workspace, whose settings can name programs for it to start.
"""

import os
import re
import struct
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from pathspec import GitIgnoreSpec

from outlast.core.log.trees import LINK, legible

from .files import read_in

# Ignored in any folder, as if at the top of its ignore rules.
CACHES = (
    *(".hg", ".svn", ".venv", "node_modules", "__pycache__", ".cache", ".tox", ".nox"),
    *(".mypy_cache", ".pytest_cache", ".ruff_cache", ".hypothesis", ".DS_Store"),
)
_MAX_INDEX = 128 << 20
_NONE: frozenset[str] = frozenset()
_SHA256 = re.compile(r"objectformat\s*=\s*sha256", re.IGNORECASE)

# The names in each folder, by its path with a slash at the end.
Names = Mapping[str, frozenset[str]]


@dataclass(frozen=True, slots=True)
class Ignores:
    """The rules in force in one folder. All paths are absolute.

    Attributes:
        patterns: The text of each ignore file with the folder that it governs, innermost first.
        everything: The folder is ignored itself, and is entered only for what is tracked in it.
    """

    patterns: tuple[tuple[str, str], ...]
    tracked: Names = field(default_factory=dict)
    everything: bool = False

    @classmethod
    def fresh(cls, folder: str) -> "Ignores":
        return cls(((folder, "\n".join(CACHES)),))

    @classmethod
    def above(cls, root: str) -> "Ignores":
        """From the repository that the workspace is in, unless that ignores the whole of it."""
        top = next(
            (each for each in (Path(root), *Path(root).parents) if os.path.lexists(each / ".git")), None
        )
        ignores, folder = cls.fresh(root), f"{top}/".replace("//", "/")
        for name in Path(root).relative_to(top).parts if top else ():
            ignores = ignores.entering(
                folder, (".gitignore", ".git") if Path(folder) == top else (".gitignore",)
            )
            ignores = replace(ignores, everything=ignores.match(folder + name, is_folder=True))
            if ignores.everything and name not in ignores.tracked_in(folder):
                return cls.fresh(root)
            folder += f"{name}/"
        return ignores

    def entering(self, folder: str, names: Iterable[str]) -> "Ignores":
        ignores = _of_repository(folder) if ".git" in names else self
        if ".gitignore" in names and (text := _text(f"{folder}.gitignore")):
            return replace(ignores, patterns=((folder, text), *ignores.patterns))
        return ignores

    def tracked_in(self, folder: str) -> frozenset[str]:
        return self.tracked.get(folder, _NONE)

    def match(self, path: str, *, is_folder: bool) -> bool:
        for folder, text in () if self.everything else self.patterns:
            name = legible(path[len(folder) :]) + "/" * is_folder
            if (verdict := _spec(text).check_file(name).include) is not None:
                return verdict
        return self.everything


def by_folder(root: str, paths: Iterable[str]) -> Names:
    found: dict[str, set[str]] = {}
    for path in paths:
        rest = path.rstrip("/")
        while rest:
            rest, slash, name = rest.rpartition("/")
            if name in (names := found.setdefault(root + rest + slash, set())):
                break
            names.add(name)
    return {folder: frozenset(names) for folder, names in found.items()}


def _of_repository(folder: str) -> Ignores:
    """In a linked worktree or a submodule, `.git` is a file that says where the rest is."""
    own = Path(folder, _text(f"{folder}.git").removeprefix("gitdir:").strip() or ".git")
    common = own / _text(own / "commondir").strip()
    texts = (_text(common / "info/exclude"), _text(_users_ignore_file(os.environ.get("HOME"))))
    tracked: Names = {}
    with suppress(OSError):
        status = (own / "index").stat()
        hash_size = 32 if _SHA256.search(_text(common / "config")) else 20
        tracked = _tracked(folder, own, hash_size, (status.st_ino, status.st_size, status.st_ctime_ns))
    return Ignores((*((folder, text) for text in texts if text), *Ignores.fresh(folder).patterns), tracked)


@lru_cache(maxsize=16)
def _tracked(folder: str, git_dir: Path, hash_size: int, _version: object) -> Names:
    """A split index keeps most of its names in a second file."""
    indexes = (
        read_in(None, str(each), _MAX_INDEX)[1]
        for each in (git_dir / "index", *git_dir.glob("sharedindex.*"))
    )
    return by_folder(folder, (os.fsdecode(path) for data in indexes for path in index_paths(data, hash_size)))


def index_paths(data: bytes, hash_size: int) -> Iterator[bytes]:
    """The paths in a git index of version 2, 3 or 4, as far as it can be read."""
    with suppress(struct.error, ValueError, IndexError):
        signature, version, count = struct.unpack_from(">4sII", data)
        at, path = 12, b""
        for _ in range(count if signature == b"DIRC" else 0):
            flags = at + 40 + hash_size
            start, kept = flags + (4 if data[flags] & 0x40 else 2), b""
            if version == 4:
                # The path is the last one, less a number of bytes that is written in base 128.
                dropped = data[start] & 0x7F
                while data[start] & 0x80 and dropped < len(path):
                    start += 1
                    dropped = (dropped + 1) << 7 | data[start] & 0x7F
                start, kept = start + 1, path[: len(path) - dropped]
            end = data.index(0, start)
            if len(path := kept + data[start:end]) > 4096:
                return
            at = end + 1 if version == 4 else at + (end - at + 8) // 8 * 8
            yield path


@lru_cache(maxsize=1)
def _users_ignore_file(_home: str | None) -> Path:
    command, named = ("git", "config", "--global", "--includes", "--path", "core.excludesFile"), b""
    with suppress(OSError, subprocess.SubprocessError):
        named = subprocess.run(command, cwd="/", capture_output=True, timeout=10, check=False).stdout.strip()
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config", "git/ignore")
    return Path(os.path.realpath(os.fsdecode(named) or default))


def _text(path: str | Path) -> str:
    file, data = read_in(None, str(path), 1 << 20)
    return (
        "" if file and file.mode == LINK else data.decode("utf-8-sig", "backslashreplace").replace("\0", "")
    )


@lru_cache(maxsize=1024)
def _spec(text: str) -> GitIgnoreSpec:
    """RE2 matches in linear time. Git passes over a line that it cannot read, and obeys the rest."""

    def compiled(lines: Iterable[str]) -> GitIgnoreSpec | None:
        with suppress(Exception):
            return GitIgnoreSpec.from_lines(lines, backend="re2")
        return None

    lines = text.splitlines()
    return compiled(lines) or compiled(line for line in lines if compiled([line])) or GitIgnoreSpec([])
