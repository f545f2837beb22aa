"""The files under a folder that a run may read and that are worth showing."""

import json
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import bracex

from outlast.base.errors import ToolError
from outlast.base.folders import open_file, open_folder
from outlast.base.text import clip, scrub
from outlast.git.ignoring import (
    CACHES,
    MAX_RULES,
    VERSION_CONTROL,
    Patterns,
    compile_rules,
    is_ignored,
    rules_text,
)
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace

SECONDS = 60
SKIPPED = frozenset((*VERSION_CONTROL, *CACHES))

# None ignores nothing.
Ignores = Patterns | None


class Entry(NamedTuple):
    """`parent` is a descriptor that stays open until the walk moves on."""

    path: str
    kind: Literal["file", "folder", "other"]
    parent: int
    name: str


class Walk:
    """Goes breadth first, so that a walk which is cut short has seen the top of the tree."""

    def __init__(
        self, ctx: ToolContext, start: str, glob: str | None, *, seconds: float | None = None
    ) -> None:
        self._judge, self._workspace = ctx.judge, Workspace(ctx)
        self._start = "" if start == "." else f"{start}/"
        self._wanted = _glob(glob) if glob else None
        self._seconds = seconds or SECONDS
        self._deadline = time.monotonic() + self._seconds
        self.notes: dict[str, None] = {}

    def note(self, text: str) -> None:
        self.notes[f"[{text}]"] = None

    def out_of_time(self) -> bool:
        if late := time.monotonic() > self._deadline:
            self.note(f"Stopped after {self._seconds} seconds. Narrow the path.")
        return late

    def __iter__(self) -> Iterator[Entry]:
        parent, _, name = self._start.rstrip("/").rpartition("/")
        with open_folder(self._workspace.root, parent) as folder:
            try:
                with open_folder(self._workspace.root, self._start):
                    pass
            except NotADirectoryError:
                yield Entry(self._start.rstrip("/"), "file", folder, name)
                return
        waiting = deque([(self._start, self._inherited())])
        while waiting and not self.out_of_time():
            prefix, ignores = waiting.popleft()
            try:
                yield from self._visit(prefix, ignores, waiting)
            except OSError:
                if prefix == self._start:
                    raise
                self.note("Some folders could not be opened.")

    def _visit(self, prefix: str, ignores: Ignores, waiting: deque[tuple[str, Ignores]]) -> Iterator[Entry]:
        with open_folder(self._workspace.root, prefix) as folder:
            with os.scandir(folder) as scan:
                items = {item.name: item for item in scan}
            if ".gitignore" in items:
                ignores = self._with_file(ignores, prefix, ".gitignore")
            for name, item in sorted(items.items()):
                path, is_folder = prefix + name, item.is_dir(follow_symlinks=False)
                if self.out_of_time():
                    return
                if scrub(name) != name:
                    self.note("Names that are not UTF-8 are left out.")
                    continue
                if is_ignored(ignores or (), path + "/" * is_folder) or name in SKIPPED:
                    continue
                wanted = not self._wanted or self._wanted(path[len(self._start) :]) or self._wanted(path)
                if not (wanted or is_folder) or not self._allowed(path, item):
                    continue
                if not is_folder:
                    yield Entry(
                        path, "file" if item.is_file(follow_symlinks=False) else "other", folder, name
                    )
                elif not _is_environment(name, folder):
                    waiting.append((f"{path}/", ignores))
                    if wanted:
                        yield Entry(path, "folder", folder, name)

    def _allowed(self, path: str, item: os.DirEntry[str]) -> bool:
        subjects = [self._workspace.resolved("read", path, folder=item.is_dir(follow_symlinks=False))]
        if item.is_symlink():
            try:
                subjects.append(self._workspace.subject("read", f"./{path}"))
            except ToolError:
                return False
        return all(not subject.barred and self._judge(subject).effect == "allow" for subject in subjects)

    def _inherited(self) -> Ignores:
        """The ignore files above the start. Whoever asks for a skipped folder wants all that is in it."""
        ignores, prefix = self._with_file((), "", ".git/info/exclude"), ""
        for name in self._start.split("/")[:-1]:
            ignores = self._with_file(ignores, prefix, ".gitignore")
            with open_folder(self._workspace.root, prefix) as folder:
                prefix += f"{name}/"
                if name in SKIPPED or is_ignored(ignores or (), prefix) or _is_environment(name, folder):
                    return None
        return ignores

    def _with_file(self, ignores: Ignores, prefix: str, name: str) -> Ignores:
        if ignores is None:
            return None
        try:
            with open_file(self._workspace.root, prefix + name) as file:
                return ((prefix, rules_text(file.read(MAX_RULES))), *ignores)
        except OSError:
            return ignores


def shown(path: str) -> str:
    """A name with a line break in it must not pass for two results."""
    return path if path.isprintable() else json.dumps(path)


def _is_environment(name: str, parent: int) -> bool:
    return any(os.access(f"{name}/{mark}", os.F_OK, dir_fd=parent) for mark in ("pyvenv.cfg", "conda-meta"))


def _glob(pattern: str) -> Callable[[str], bool]:
    try:
        choices = bracex.expand(pattern.removeprefix("./"), keep_escapes=True, limit=100)
        spec = compile_rules(
            ["*"] * pattern.startswith("!") + [f"\\{c}" if c.startswith("#") else c for c in choices]
        )
    except Exception:
        raise ToolError(
            f'"{clip(pattern, 200)}" is not a usable glob. Try "*.py" or "src/**/*.{{js,ts}}".'
        ) from None
    return spec.match_file
