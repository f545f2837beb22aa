"""All that happens around a command so that it keeps to the policy, and so that git works in it."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from outlast.base.text import scrub
from outlast.core.policy.guarded import is_secret
from outlast.git.repository import inside, read_text
from outlast.toolkit.context import ToolContext

from .admitting import Admission
from .git import SETTINGS_PLACE, in_index, index_without, skip_worktree, write_settings
from .history import cover_history
from .mounts import mounts
from .sandbox import Sandbox, find_bubblewrap
from .shielding import Shields, choose_shields
from .surveying import Survey
from .verifying import verification
from .watching import Running, Watch, load, save, settle

_REFUSALS = re.compile(r"Read-only file system|Device or resource busy|EROFS|EBUSY")
# How git names a file that it would have to change, and cannot.
_IN_THE_WAY = re.compile(r"^(?:\t|error: (?:Entry|unable to unlink old) ')([^'\n]+)", re.MULTILINE)
_CANNOT_MOVE = (
    "{} is hidden, so git cannot move to a commit in which it differs, and stashing does not help. "
    "Read such a commit with `git show`, or unpack it in /tmp with `git archive`."
)
_CANNOT_PACK = "Git cannot repack a history that has a hidden file. Commits do not need that."
_SHORTEST_SECRET = 8


@dataclass
class Protection:
    """`mounts` are arguments for bubblewrap. Once the command has ended, `undone` says what was undone.

    `unseen` has the hidden paths of each repository, from its top. With `unpack`, git's packs are read-only.
    """

    mounts: list[str] = field(default_factory=list)
    undone: list[str] = field(default_factory=list)
    advice: str = ""
    secrets: set[str] = field(default_factory=set)
    unseen: list[str] = field(default_factory=list)
    unpack: bool = False
    judge: Admission | None = None

    def advice_on(self, output: str) -> list[str]:
        """What is allowed, if the output shows that a write was refused."""
        for path in _IN_THE_WAY.findall(output) if "error: " in output else ():
            if any(inside(path, each) for each in self.unseen):
                return [_CANNOT_MOVE.format(path)]
        if self.unpack and "objects/pack/tmp_pack_" in output:
            return [_CANNOT_PACK]
        return [self.advice] if self.advice and not self.undone and _REFUSALS.search(output) else []


@contextmanager
def protect(
    ctx: ToolContext, sandbox: Sandbox, command: str = "", read_only: bool = False
) -> Iterator[Protection]:
    """Keep this open from before a command starts until its last process has gone. Several may be open."""
    if sandbox.isolated or not find_bubblewrap().program:
        yield Protection()
        return
    state, protection, running = Watch(ctx), Protection(), Running()
    with tempfile.TemporaryDirectory(prefix="outlast-git-") as scratch:
        with state.locked():
            protection.undone += state.settle() if read_only else state.undo()
            survey = state.survey(command, approved=ctx.approved)
            shields = choose_shields(survey, read_only=read_only)
            protection.advice = _advice(ctx, survey, shields, read_only=read_only)
            first, last = _git_mounts(state, survey, shields, Path(scratch), protection)
            protection.mounts = [*first, *mounts(ctx, state.root, sandbox, read_only, shields), *last]
            if state.has_company():
                protection.mounts[:0] = verification(shields, Path(scratch))
            if not read_only:
                state.begin(running, survey, shields)
                protection.judge = Admission(survey, state.folder / "suspect")
        try:
            yield protection
        finally:
            if not read_only:
                state.end(running)
                protection.undone += settle(ctx)


def _git_mounts(
    state: Watch, survey: Survey, shields: Shields, scratch: Path, protection: Protection
) -> tuple[list[str], list[str]]:
    """What goes before and after the other mounts: git's settings, and what keeps hidden files from git."""
    covers: list[str] = []
    secrets, unseen = protection.secrets, protection.unseen
    for number, repository in enumerate(survey.repositories):
        top = repository.top
        hidden = [path[len(top) + 1 :] for path in survey.hidden if inside(path, top) and path != top]
        unseen += hidden
        listed = in_index(repository, hidden)
        covers += cover_history(repository, survey, hidden, listed, shields, state.folder / "history")
        for path in filter(is_secret, (each.path for each in listed)):
            if not Path(top, path).is_symlink():
                lines = map(str.strip, scrub(read_text(f"{top}/{path}")[:65536]).splitlines())
                secrets.update(line for line in lines if len(line) >= _SHORTEST_SECRET and line[0] != "#")
        if not (tracked := [each.path for each in listed if each.compared]):
            continue
        if repository in shields.committing:
            mark = [[top, repository.git_dir, repository.common_dir], tracked]
            save(state.folder / "skipped", [*(load(state.folder / "skipped") or ()), mark])
            skip_worktree(repository, tracked)
        elif not any(inside(f"{repository.git_dir}/index", path) for path in survey.hidden) and index_without(
            repository, tracked, copy := scratch / f"index{number}"
        ):
            covers += ["--ro-bind", str(copy), f"{repository.git_dir}/index"]
    (scratch / "git").mkdir()
    unpack = protection.unpack = any(each.endswith("/objects/pack") for each in covers)
    write_settings(
        scratch / "git", next(iter(survey.repositories), None), state.ctx.agent, unseen, unpack=unpack
    )
    files = [
        each
        for file in (scratch / "git").iterdir()
        for each in ("--ro-bind", str(file), f"{SETTINGS_PLACE}/{file.name}")
    ]
    return files, [*covers, "--setenv", "GIT_CONFIG_SYSTEM", f"{SETTINGS_PLACE}/config"]


def _advice(ctx: ToolContext, survey: Survey, shields: Shields, *, read_only: bool) -> str:
    if read_only:
        return "This call is read-only, so it can only add new names to /tmp."
    if ctx.gate.lists_writes:
        advice = f"{ctx.gate.what_is_allowed('write')} Commands may also write ignored files and /tmp."
    else:
        advice = "Commands may write in /tmp, and in the workspace except where the policy denies or asks."
    if shields.committing:
        return f"{advice} Git can commit, but its settings and hooks are read-only."
    return advice + ' Git is read-only: to commit takes the rule "write:.git/**".' * bool(survey.repositories)
