"""Comparing the workspace before and after a run's commands, and undoing what they must not do.

What the comparison needs is saved before a command starts, so it can still be made if the worker dies.
"""

import json
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from outlast import settings
from outlast.base.errors import ToolError
from outlast.base.text import clip, scrub
from outlast.git.repository import Repository, read_text
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace, command_state, set_aside

from .access import Access
from .admitting import is_suspect
from .git import skip_worktree
from .ignoring import Ignored
from .mounts import reserved_paths
from .shielding import Shields, choose_shields
from .surveying import Survey
from .undoing import Baseline, Undo

_PATHS_SHOWN = 10


@dataclass(eq=False)
class Running:
    """A command that may still write. `git` has the git folders that are open to it."""

    approved: bool = False
    git: list[str] = field(default_factory=list)


# By a run's state folder, oldest first.
_RUNNING: dict[Path, list[Running]] = {}


def settle(ctx: ToolContext) -> list[str]:
    """Undo what the run's programs have done against the policy so far, and say what that was."""
    if ctx.workspace is None or not command_state(ctx).is_dir():
        return []
    with (state := Watch(ctx)).locked():
        return state.settle()


def undo_early(ctx: ToolContext) -> bool:
    """Settle for a caller that cannot tell the model, and may be on another worker than the commands.

    So the comparison stays due, and it tells of this one too. True if anything was undone.
    """
    with (state := Watch(ctx)).locked():
        if undone := state.compare():
            save(state.folder / "untold", [*(load(state.folder / "untold") or ()), *undone][-_PATHS_SHOWN:])
        return bool(undone)


def release(ctx: ToolContext) -> list[str]:
    """Settle for the last time, once the run and its processes have ended. What was set aside stays."""
    undone = settle(ctx)
    if ctx.workspace is not None:
        _remove(command_state(ctx))
    return undone


def abandon(folder: Path) -> None:
    """The same for a run that was cut off. Only git is put right, as newer files may well be the user's."""
    with suppress(OSError), FileLock(folder / "lock"):
        if _RUNNING.get(folder):
            return
        if saved := load(folder / "baseline"):
            undo = Undo.into("", settings.home() / "set-aside" / folder.name, folder / "suspect")
            undo.git_folders(Baseline(**saved))
        _stop_skipping(folder)
        _remove(folder)


def load(file: Path) -> Any:
    with suppress(FileNotFoundError):
        return json.loads(file.read_text())
    return None


def save(file: Path, value: object) -> None:
    file.with_name("draft").write_text(json.dumps(value))
    file.with_name("draft").replace(file)


def _remove(folder: Path) -> None:
    _RUNNING.pop(folder, None)
    shutil.rmtree(folder, ignore_errors=True)
    with suppress(OSError):
        folder.parent.rmdir()


def _stop_skipping(folder: Path) -> None:
    if skipped := load(folder / "skipped"):
        left = [each for each in skipped if not skip_worktree(Repository(*each[0]), each[1], skip=False)]
        save(folder / "skipped", left)


def _git_folders(shields: Shields) -> list[str]:
    return [path for each in shields.committing for path in (each.git_dir, each.common_dir)]


class Watch:
    """What is kept between a run's commands, in the data folder, where no command can reach it."""

    def __init__(self, ctx: ToolContext) -> None:
        self.ctx, self.root, self.folder = ctx, Workspace(ctx).root, command_state(ctx)
        # The baseline of the last comparison, and the protected files that it saw and left.
        self._compared: tuple[Baseline, set[str]] | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                yield
        except OSError as error:
            raise ToolError(f"The workspace could not be held to the policy: {error}") from error

    @property
    def _running(self) -> list[Running]:
        return _RUNNING.get(self.folder, [])

    def has_company(self) -> bool:
        """Whether a command of any run may be writing in the workspace."""
        return any(each for folder, each in _RUNNING.copy().items() if folder.parent == self.folder.parent)

    def begin(self, running: Running, survey: Survey, shields: Shields) -> None:
        running.approved, running.git = self.ctx.approved, _git_folders(shields)
        self._watch(survey, shields, [*self._running, running])
        _RUNNING.setdefault(self.folder, []).append(running)

    def end(self, running: Running) -> None:
        with suppress(ValueError):
            self._running.remove(running)

    @cached_property
    def ignored(self) -> Ignored:
        saved = load(self.folder / "ignored")
        return Ignored(saved[0], set(saved[1]), complete=True) if saved else Ignored()

    def survey(self, command: str = "", *, approved: bool, hooks: Sequence[str] = ()) -> Survey:
        known, reserved = self.ignored.complete, [*reserved_paths(self.ctx), str(settings.home().resolve())]
        access = Access(replace(self.ctx, approved=approved), command)
        access.add_hooks(set(hooks))
        survey = Survey(self.root, access, self.ignored, reserved)
        if not known:
            save(self.folder / "ignored", [self.ignored.patterns, list(self.ignored.tracked)])
        return survey

    def _watch(self, survey: Survey, shields: Shields, running: list[Running]) -> None:
        folders = sorted({*_git_folders(shields), *(path for each in running for path in each.git)})
        before = Baseline.take(
            survey, shields, self.folder / "copies", folders, approved=running[-1].approved
        )
        if self._compared and self._running:
            before.carry_on(survey, *self._compared, partial(is_suspect, self.folder / "suspect"))
        # A repository that a living process has made stays open to it, so it is judged as new each time.
        for top in load(self.folder / "made") or ():
            if names := before.names.get(top):
                before.names[top] = [name for name in names if name != ".git/"]
        save(self.folder / "baseline", vars(before))

    def settle(self) -> list[str]:
        undone = self.undo()
        if running := list(self._running):
            survey = self.survey(approved=running[-1].approved)
            self._watch(survey, choose_shields(survey, read_only=False), running)
        else:
            for name in ("made", "suspect"):
                (self.folder / name).unlink(missing_ok=True)
        return undone

    def undo(self) -> list[str]:
        undone = [*(load(self.folder / "untold") or ()), *self.compare()]
        for name in ("baseline", "accepted", "untold"):
            (self.folder / name).unlink(missing_ok=True)
        if not any(each.git for each in self._running):
            _stop_skipping(self.folder)
        return undone

    def compare(self) -> list[str]:
        if not (saved := load(self.folder / "baseline")):
            return []
        undo = Undo.into(self.root, set_aside(self.ctx.run_id), self.folder / "suspect")
        before = Baseline(**saved)
        undo.git_folders(before)
        look = partial(self.survey, approved=before.approved, hooks=before.hooks)
        survey = look()
        # A command can take away the leave to list a folder, which would hide what it made there.
        while closed := [path for path in survey.unlistable if path not in before.unlistable]:
            before.unlistable += closed
            for path in map(Path, closed):
                with suppress(OSError):
                    path.chmod(path.stat().st_mode | stat.S_IRWXU)
            survey = look()
        tops = (each.top[len(self.root) + 1 :] for each in survey.repositories)
        if made := set(filter(before.lacks_git, tops)):
            save(self.folder / "made", sorted(made.union(load(self.folder / "made") or ())))
        accepted = set(read_text(self.folder / "accepted").split("\0"))
        undo.files(before, survey, self.folder / "copies", accepted)
        seen = {folder.child(name) for folder in survey.folders for name in folder.protected}
        self._compared = before, seen.difference(undo.paths).union(before.copied)
        if not (paths := list(dict.fromkeys(undo.paths))):
            return []
        shown = ", ".join(
            json.dumps(clip(scrub(path), 120), ensure_ascii=False) for path in paths[:_PATHS_SHOWN]
        )
        more = f" and {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
        kept = f" What was written is kept for the user in {undo.aside}." if undo.aside.exists() else ""
        return [f"Undone, because the policy does not let a command write there: {shown}{more}.{kept}"]
