"""A git worktree and a branch for one run, beside the repository."""

import os
import re
import secrets
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Self

from outlast.base.errors import InvalidInput
from outlast.base.records import InputModel
from outlast.cli.terminal import Line, err


class Worktree(InputModel):
    """`workspace` is the place in `folder` that matches the run's place in `repository`."""

    repository: Path
    folder: Path
    workspace: Path
    branch: str

    @classmethod
    def create(cls, source: Path, run_id: str | None) -> Self:
        """Check out the last commit of the repository that holds `source`."""
        if not shutil.which("git"):
            raise InvalidInput("--worktree needs git. Install it, or leave the option out.")
        repository = Path(
            _git(source, "rev-parse --show-toplevel", problem="--worktree needs a git repository")
        )
        try:
            _git(repository, "rev-parse --verify HEAD")
        except InvalidInput:
            raise InvalidInput(
                f"--worktree starts from a commit, and {repository} has none. Make one."
            ) from None
        name = re.sub(r"[^A-Za-z0-9_]+", "-", run_id or "").strip("-")[:60] or secrets.token_hex(4)
        folder, branch = repository.with_name(f"{repository.name}.worktrees") / name, f"outlast/{name}"
        if folder.exists() or _git(repository, "branch --list", branch):
            raise InvalidInput(
                f"The branch {branch} or the folder {folder} exists already. Give another --id."
            )
        place = source.resolve().relative_to(repository)
        made = cls(repository=repository, folder=folder, workspace=folder / place, branch=branch)
        try:
            _git(repository, "worktree add --quiet -b", branch, str(folder), "HEAD")
            if not made.workspace.is_dir():
                raise InvalidInput(
                    f"The last commit has no folder {place}, so a worktree lacks it. Commit it."
                )
        except InvalidInput:
            made.discard()
            raise
        if _git(repository, "status --porcelain"):
            err.line((f"{repository} has changes that are not committed. The worktree lacks them.", "yellow"))
        return made

    def discard(self) -> None:
        """Remove one that no run has used."""
        with suppress(InvalidInput):
            _git(self.repository, "worktree remove --force", str(self.folder))
        with suppress(InvalidInput):
            _git(self.repository, "branch --delete --force", self.branch)
        with suppress(OSError):
            self.folder.parent.rmdir()

    def where(self) -> Line:
        return [f"The work is in {self.folder}, on the branch {self.branch}."]

    def advice(self) -> list[Line]:
        there, home = (f"git -C {shlex.quote(str(path))}" for path in (self.folder, self.repository))
        remove = f"{home} worktree remove {shlex.quote(str(self.folder))} && {home} branch -d {self.branch}"
        return [
            self.where(),
            [("  Commit what is left  ", "dim"), f"{there} add -A && {there} commit"],
            [("  Merge it             ", "dim"), f"{home} merge {self.branch}"],
            [("  Remove it            ", "dim"), remove],
        ]


def _git(folder: Path, words: str, *more: str, problem: str = "The worktree could not be made") -> str:
    done = subprocess.run(
        ["git", "-C", folder, *words.split(), *more],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        check=False,
    )
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-600:]
        raise InvalidInput(f"{problem}. In {folder}, git says: {said}")
    return os.fsdecode(done.stdout).removesuffix("\n")
