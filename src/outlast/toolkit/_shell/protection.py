"""All that happens around a command so that it keeps to the policy, and so that git works in it.

What a check after the command needs is saved before it starts. So if the worker dies, the run's next
command makes the check.
"""

import json
import re
import shutil
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from filelock import FileLock

from outlast import settings
from outlast.base.errors import ToolError
from outlast.base.text import clip, scrub
from outlast.core.policy.guarded import is_secret
from outlast.git.repository import Repository, inside, read_text
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace, command_state

from .access import Access
from .git import SETTINGS_PLACE, in_index, index_without, skip_worktree, write_settings
from .ignoring import Ignored
from .mounts import mounts, reserved_paths
from .sandbox import Sandbox, find_bubblewrap
from .shielding import Shields, choose_shields
from .surveying import Survey
from .undoing import Baseline, Undo
from .verifying import verification

_REFUSALS = re.compile(r"Read-only file system|Device or resource busy|EROFS|EBUSY")
_PATHS_SHOWN = 10
_SHORTEST_SECRET = 8
# By a run's state folder, the commands that may still write, oldest first, and whether each was approved.
_RUNNING: dict[Path, dict[object, bool]] = {}


@dataclass
class Protection:
    """`mounts` are arguments for bubblewrap. Once the command has ended, `undone` says what was undone."""

    mounts: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    advice: str = ""
    secrets: set[str] = field(default_factory=set)

    def advice_on(self, output: str) -> list[str]:
        """What is allowed, if the output shows that a write was refused."""
        return [self.advice] if self.advice and not self.undone and _REFUSALS.search(output) else []


@contextmanager
def protect(
    ctx: ToolContext, sandbox: Sandbox, command: str = "", read_only: bool = False
) -> Iterator[Protection]:
    """Keep this open from before a command starts until its last process has gone. Several may be open."""
    if sandbox.isolated or not find_bubblewrap().program:
        yield Protection()
        return
    state, protection, token = _State(ctx), Protection(), object()
    with tempfile.TemporaryDirectory(prefix="outlast-git-") as scratch:
        with state.locked():
            protection.undone += state.settle() if read_only else state.undo()
            survey = state.survey(command, approved=ctx.approved)
            shields = choose_shields(survey, read_only=read_only)
            protection.advice = _advice(ctx, survey, shields, read_only=read_only)
            system = mounts(ctx, state.root, sandbox, read_only, shields)
            protection.mounts = _with_git(system, state, survey, shields, Path(scratch), protection.secrets)
            if any(
                running for folder, running in _RUNNING.copy().items() if folder.parent == state.folder.parent
            ):
                protection.mounts[:0] = verification(shields, Path(scratch))
            if not read_only:
                state.watch(survey, shields, approved=ctx.approved)
                _RUNNING.setdefault(state.folder, {})[token] = ctx.approved
        try:
            yield protection
        finally:
            if not read_only:
                _RUNNING.get(state.folder, {}).pop(token, None)
                protection.undone += settle(ctx)


def settle(ctx: ToolContext) -> list[str]:
    """Undo what the run's programs have done against the policy so far, and say what that was."""
    if ctx.workspace is None or not command_state(ctx).is_dir():
        return []
    with (state := _State(ctx)).locked():
        return state.settle()


def release(ctx: ToolContext) -> list[str]:
    """Settle for the last time, once the run and its processes have ended. What was set aside stays."""
    undone = settle(ctx)
    if ctx.workspace is not None:
        _RUNNING.pop(command_state(ctx), None)
        shutil.rmtree(command_state(ctx), ignore_errors=True)
        with suppress(OSError):
            command_state(ctx).parent.rmdir()
    return undone


class _State:
    """What is kept between a run's commands, in the data folder, where no command can reach it."""

    def __init__(self, ctx: ToolContext) -> None:
        self.ctx, self.root, self.folder = ctx, Workspace(ctx).root, command_state(ctx)
        self._ignored: Ignored | None = None

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / "lock"):
                yield
        except OSError as error:
            raise ToolError(f"The workspace could not be held to the policy: {error}") from error

    def load(self, name: str) -> Any:
        with suppress(FileNotFoundError):
            return json.loads((self.folder / name).read_text())
        return None

    def save(self, name: str, value: object) -> None:
        (self.folder / "draft").write_text(json.dumps(value))
        (self.folder / "draft").replace(self.folder / name)

    def survey(self, command: str = "", *, approved: bool, hooks: Sequence[str] = ()) -> Survey:
        if self._ignored is None:
            saved = self.load("ignored")
            self._ignored = Ignored(saved[0], set(saved[1]), complete=True) if saved else Ignored()
        known, reserved = self._ignored.complete, [*reserved_paths(self.ctx), str(settings.home().resolve())]
        access = Access(replace(self.ctx, approved=approved), command)
        access.add_hooks(set(hooks))
        survey = Survey(self.root, access, self._ignored, reserved)
        if not known:
            self.save("ignored", [self._ignored.patterns, list(self._ignored.tracked)])
        return survey

    def watch(self, survey: Survey, shields: Shields, *, approved: bool) -> None:
        folders = [path for each in shields.committing for path in (each.git_dir, each.common_dir)]
        exposed = self._expose("git", folders)
        before = Baseline.take(survey, shields, self.folder / "copies", exposed["git"], approved=approved)
        for top in exposed["new"]:
            if names := before.names.get(top):
                before.names[top] = [name for name in names if name != ".git/"]
        self.save("baseline", vars(before))

    def _expose(self, kind: str, paths: list[str]) -> dict[str, list[str]]:
        """Note git folders that a living process can write in: those opened to it, and those that it made."""
        exposed: dict[str, list[str]] = self.load("exposed") or {"git": [], "new": []}
        if more := set(paths).difference(exposed[kind]):
            exposed[kind] += more
            self.save("exposed", exposed)
        return exposed

    def settle(self) -> list[str]:
        undone = self.undo()
        if running := list(_RUNNING.get(self.folder, {}).values()):
            survey = self.survey(approved=running[-1])
            self.watch(survey, choose_shields(survey, read_only=False), approved=running[-1])
        else:
            (self.folder / "exposed").unlink(missing_ok=True)
        return undone

    def undo(self) -> list[str]:
        undo = Undo.into(self.root, settings.home() / "set-aside")
        if saved := self.load("baseline"):
            before = Baseline(**saved)
            undo.git_folders(before)
            survey = self.survey(approved=before.approved, hooks=before.hooks)
            # A command can take away the leave to list a folder, which would hide what it made there.
            while closed := [path for path in survey.unlistable if path not in before.unlistable]:
                before.unlistable += closed
                for path in map(Path, closed):
                    with suppress(OSError):
                        path.chmod(path.stat().st_mode | stat.S_IRWXU)
                survey = self.survey(approved=before.approved, hooks=before.hooks)
            self._expose(
                "new",
                [
                    each.top[len(self.root) + 1 :]
                    for each in survey.repositories
                    if before.lacks_git(each.top[len(self.root) + 1 :])
                ],
            )
            accepted = set(read_text(self.folder / "accepted").split("\0"))
            undo.files(before, survey, self.folder / "copies", accepted)
            for name in ("baseline", "accepted"):
                (self.folder / name).unlink(missing_ok=True)
        if not _RUNNING.get(self.folder) and (skipped := self.load("skipped")):
            self.save(
                "skipped",
                [each for each in skipped if not skip_worktree(Repository(*each[0]), each[1], skip=False)],
            )
        if not (paths := list(dict.fromkeys(undo.paths))):
            return []
        shown = ", ".join(
            json.dumps(clip(scrub(path), 120), ensure_ascii=False) for path in paths[:_PATHS_SHOWN]
        )
        more = f" and {len(paths) - _PATHS_SHOWN} more" if len(paths) > _PATHS_SHOWN else ""
        kept = f" What was written is kept for the user in {undo.aside}." if undo.aside.exists() else ""
        return [f"Undone, because the policy does not let a command write there: {shown}{more}.{kept}"]


def _with_git(
    system: list[str], state: _State, survey: Survey, shields: Shields, scratch: Path, secrets: set[str]
) -> list[str]:
    """Add git's settings to the mounts, and have it pass over the tracked files that it cannot read."""
    indexes: list[str] = []
    unseen: list[str] = []
    for number, repository in enumerate(survey.repositories):
        top = repository.top
        hidden = [path[len(top) + 1 :] for path in survey.hidden if inside(path, top) and path != top]
        unseen += hidden
        listed = in_index(repository, hidden)
        for path in filter(is_secret, listed):
            if not Path(top, path).is_symlink():
                lines = map(str.strip, scrub(read_text(f"{top}/{path}")[:65536]).splitlines())
                secrets.update(line for line in lines if len(line) >= _SHORTEST_SECRET and line[0] != "#")
        if not (tracked := [path for path, compared in listed.items() if compared]):
            continue
        if repository in shields.committing:
            mark = [[top, repository.git_dir, repository.common_dir], tracked]
            state.save("skipped", [*(state.load("skipped") or ()), mark])
            skip_worktree(repository, tracked)
        elif not any(inside(f"{repository.git_dir}/index", path) for path in survey.hidden) and index_without(
            repository, tracked, copy := scratch / f"index{number}"
        ):
            indexes += ["--ro-bind", str(copy), f"{repository.git_dir}/index"]
    (scratch / "git").mkdir()
    write_settings(scratch / "git", next(iter(survey.repositories), None), state.ctx.agent, unseen)
    files = [
        each
        for file in (scratch / "git").iterdir()
        for each in ("--ro-bind", str(file), f"{SETTINGS_PLACE}/{file.name}")
    ]
    return [*files, *system, *indexes, "--setenv", "GIT_CONFIG_SYSTEM", f"{SETTINGS_PLACE}/config"]


def _advice(ctx: ToolContext, survey: Survey, shields: Shields, *, read_only: bool) -> str:
    if read_only:
        return "This call is read-only, so it can write only in /tmp."
    if ctx.gate.lists_writes:
        advice = f"{ctx.gate.what_is_allowed('write')} Commands may also write ignored files and /tmp."
    else:
        advice = "Commands may write in /tmp, and in the workspace except where the policy denies or asks."
    if shields.committing:
        return f"{advice} Git can commit, but its settings and hooks are read-only."
    return advice + ' Git is read-only: to commit takes the rule "write:.git/**".' * bool(survey.repositories)
