"""What a path really names, as a subject for the policy."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Literal

from outlast import settings
from outlast.base.errors import ToolError
from outlast.base.text import clip, digest, scrub
from outlast.core.policy.guarded import is_secret, why_guarded
from outlast.core.policy.rules import Subject
from outlast.git.repository import Repository, inside

from .context import ToolContext

PathAct = Literal["read", "write"]
MAX_PATH = 4096
MAX_NAME = 255
RUN_BY_GIT = "git runs it, or takes settings from it"
_DATABASE_SUFFIXES = ("", "-wal", "-shm", "-journal")


class Workspace:
    """A run's folder and the reserved paths, resolved once for any number of subjects."""

    def __init__(self, ctx: ToolContext) -> None:
        if ctx.workspace is None:
            raise ToolError("This agent has no workspace, so it cannot use files.")
        self.root = os.path.realpath(ctx.workspace)
        self._prefix = self.root.rstrip("/") + "/"
        self._hooks_by_top: dict[str, set[str]] = {}
        self._reserved = tuple(
            f"{spelling}{suffix}/".casefold()
            for path in ctx.reserved
            for spelling in (os.path.realpath(path), path.absolute())
            for suffix in _DATABASE_SUFFIXES
        )

    def subject(self, act: PathAct, path: str) -> Subject:
        """Follow every link in `path`, which need not exist."""
        _check(path)
        if path == "~" or path.startswith("~/"):
            path = f"{Path.home()}{path[1:]}"
        written = posixpath.join(self.root, path)
        try:
            real = os.path.realpath(written)
        except (OSError, RecursionError):
            raise ToolError(f'The links in "{clip(path, 200)}" cannot be followed.') from None
        if not f"{real}/".startswith(self._prefix):
            return Subject(act=act, target=scrub(real), barred="it is outside the workspace")
        if scrub(real) != real:
            raise ToolError(f'"{clip(path, 200)}" leads to a name that is not UTF-8.')
        subject = self.resolved(act, real[len(self._prefix) :] or ".", folder=os.path.isdir(real))  # noqa: PTH112
        if act == "write" and any(
            inside(subject.target.casefold(), hook.casefold()) for hook in self._hooks(real)
        ):
            return subject.replace(guarded=RUN_BY_GIT)
        name = os.path.relpath(written, self.root)
        if name != subject.target.rstrip("/") and not why_guarded(subject):
            why = why_guarded(Subject(act=act, target=scrub(name)))
            return subject.replace(guarded=why and f'"{clip(name, 200)}" leads to it, and {why}')
        return subject

    def _hooks(self, path: str) -> Iterator[str]:
        for folder in map(str, Path(path).parents):
            if folder not in self._hooks_by_top:
                repository = inside(folder, self.root) and Repository.at(folder)
                self._hooks_by_top[folder] = repository.hooks_in(self.root) if repository else set()
            yield from self._hooks_by_top[folder]

    def resolved(self, act: PathAct, target: str, *, folder: bool = False) -> Subject:
        """The subject for a path from the workspace that is known to hold no link."""
        full = self._prefix if target == "." else f"{self._prefix}{target}/"
        if self._reserved and full.casefold().startswith(self._reserved):
            return Subject(act=act, target=target, barred="it is Outlast's own data")
        # Some names are secret only as files, and the slash tells the policy that this is not one.
        if folder and is_secret(target) and not is_secret(f"{target}/"):
            target += "/"
        return Subject(act=act, target=target)


def path_subject(ctx: ToolContext, act: PathAct, path: str) -> Subject:
    """The subject for reading or writing `path`, which is absolute or starts from the workspace."""
    return Workspace(ctx).subject(act, path)


def permitted(ctx: ToolContext, *acts: PathAct, path: str) -> str:
    """The resolved path from the workspace, or `ToolError` unless the policy allows every act on it."""
    subjects = [path_subject(ctx, act, path) for act in acts]
    for subject in subjects:
        if subject.barred:
            raise ToolError(f"Refused: {subject} is always denied: {subject.barred}.")
        if (ruling := ctx.judge(subject)).effect != "allow":
            raise ToolError(f"Refused: {ruling.reason}.")
        if subject.target != subjects[0].target:
            raise ToolError(f'"{clip(path, 200)}" changed while it was being checked. Try again.')
    # A command may be running here, and this write must not be taken for one of its own.
    for baseline in command_state(ctx).parent.glob("*/baseline") if "write" in acts else ():
        with suppress(FileNotFoundError), baseline.with_name("accepted").open("ab") as accepted:
            accepted.write(f"{subjects[0].target}\0".encode())
    return subjects[0].target.rstrip("/")


def command_state(ctx: ToolContext) -> Path:
    """The folder where the sandbox keeps what it knows of this run's workspace."""
    return settings.home() / "commands" / digest(ascii(ctx.workspace))[:32] / digest(ctx.run_id)[:32]


def command_states(run_id: str) -> list[Path]:
    """Those folders for a run whose workspace is not known."""
    return list(settings.home().glob(f"commands/*/{digest(run_id)[:32]}"))


def set_aside(run_id: str) -> Path:
    """The folder for what is taken away from a workspace after the run's commands."""
    return settings.home() / "set-aside" / digest(run_id)[:32]


def _check(path: str) -> None:
    if "\0" in path or scrub(path) != path:
        raise ToolError("The path holds a NUL or a broken character, which no file name can.")
    data = path.encode()
    if len(data) > MAX_PATH or any(len(name) > MAX_NAME for name in data.split(b"/")):
        raise ToolError(f"The path is too long: the limit is {MAX_PATH} bytes, and {MAX_NAME} for each name.")
