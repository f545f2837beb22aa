"""Choosing the mounts that protect a workspace.

Each mount slows the start of a command, so their number is bounded. A folder in which nothing may be
written is frozen whole. A folder that must stay open has its protected files frozen one by one, and
those that no mount is left for are copied, to be put back if a command changes them.
"""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import PurePath

from outlast.base.errors import ToolError
from outlast.core.policy.guarded import is_secret
from outlast.git.repository import Repository

from .git import git_shields
from .surveying import Folder, Survey

MAX_HIDDEN = 1000
MAX_MOUNTS = 400
# How many of those may go to keeping folders open only so that ignored files can be made in them.
SPARE_MOUNTS = 150
# Files that mark a folder as one where things are built.
_PROJECTS = frozenset(
    {
        ".gitignore",
        "package.json",
        "pyproject.toml",
        "setup.py",
        "Cargo.toml",
        "go.mod",
        "Makefile",
        "pom.xml",
    }
    | {"build.gradle", "build.gradle.kts", "CMakeLists.txt", "Gemfile", "composer.json", "conf.py"}
)


@dataclass(slots=True)
class Shields:
    """Paths are absolute, except those of `copied`.

    Attributes:
        mounts: Whether to "hide", "freeze" or "open" each path.
        open: The folders of the survey that a command can write in.
        copied: The protected files and links in them that have no mount.
        committing: The repositories that a command may commit to.
    """

    root: str
    mounts: dict[str, str] = field(default_factory=dict)
    open: list[Folder] = field(default_factory=list)
    copied: list[str] = field(default_factory=list)
    committing: list[Repository] = field(default_factory=list)

    def add(self, path: str, shield: str) -> None:
        self.mounts[path] = shield
        # A mount point cannot be renamed or removed, so the open folders above become mounts too.
        above: list[str] = []
        while shield != "open" and (path := path.rpartition("/")[0]) and path not in self.mounts:
            above.append(path)
        if self.mounts.get(path) == "open":
            self.mounts |= dict.fromkeys(above, "open")

    def hide(self, paths: list[str]) -> None:
        for path in paths:
            self.add(path, "hide")
        folders = tuple(f"{path}/" for path in paths)
        self.mounts = {path: shield for path, shield in self.mounts.items() if not path.startswith(folders)}

    def hides(self, path: str) -> bool:
        return any(self.mounts.get(str(each)) == "hide" for each in (path, *PurePath(path).parents))


def choose_shields(survey: Survey, *, read_only: bool) -> Shields:
    root = survey.root
    shields = Shields(root, {root: "freeze" if read_only or survey.folders[0].new == "denied" else "open"})
    if not read_only:
        _shield_files(shields, survey)
    _shield_git(shields, survey, read_only=read_only)
    if len(survey.hidden) > MAX_HIDDEN:
        raise ToolError(
            f"The sandbox can hide {MAX_HIDDEN:,} paths, and the policy hides more in this workspace. "
            "Deny whole folders rather than the files in them."
        )
    shields.hide(survey.hidden)
    return shields


def _shield_files(shields: Shields, survey: Survey) -> None:
    root, wanted = survey.root, _folders_to_open(survey)
    opened = {""} if shields.mounts[root] == "open" else set()
    for folder in survey.folders[1:]:
        assert folder.parent
        place, around = f"{root}/{folder.path}", folder.parent.path in opened
        if folder.path in wanted and not around:
            shields.add(place, "open")
        elif folder.path not in wanted and around and len(shields.mounts) < MAX_MOUNTS:
            shields.add(place, "freeze")
            continue
        if around or folder.path in wanted:
            opened.add(folder.path)
    shields.open = [folder for folder in survey.folders if folder.path in opened]
    files = [(folder, name) for folder in shields.open for name in folder.protected]
    hidden = set(survey.hidden)
    for folder, name in sorted(files, key=lambda each: each[0].protected[each[1]] != "denied"):
        if (place := f"{root}/{folder.child(name)}") in hidden:
            continue
        if name not in folder.links and (len(shields.mounts) < MAX_MOUNTS or name == ".git"):
            shields.add(place, "freeze")
        else:
            shields.copied.append(folder.child(name))


def _folders_to_open(survey: Survey) -> set[str]:
    """Those that rules open, then as many as can be spared, the likeliest to get ignored files first."""
    opened: set[str] = set()
    spare: list[Folder] = []
    for folder in survey.folders:
        if folder.new == "allowed" or (
            folder.new == "unlisted" and (not folder.path or survey.access.may_fill(folder.path))
        ):
            opened.add(folder.path)
        elif folder.new == "unlisted" and not (folder.ignored and folder.parent and folder.parent.ignored):
            spare.append(folder)
        elif folder.new == "denied" and folder.wanted:
            opened.add(folder.path)
    left = SPARE_MOUNTS
    # Python in the sandbox keeps its bytecode elsewhere, and a tree can have thousands of these folders.
    for folder in sorted(
        spare,
        key=lambda each: (
            each.path.endswith("__pycache__"),
            not each.ignored,
            not (each.wanted or _PROJECTS.intersection(each.names)),
        ),
    ):
        cost = (
            1 if folder.ignored else 1 + len(folder.protected) + sum(name[-1] == "/" for name in folder.names)
        )
        if cost <= left:
            opened.add(folder.path)
            left -= cost
    for folder in survey.folders:
        if folder.ignored and folder.new == "unlisted" and folder.parent and folder.parent.path in opened:
            opened.add(folder.path)
    return opened


def _shield_git(shields: Shields, survey: Survey, *, read_only: bool) -> None:
    def may_write(repository: Repository, path: str) -> bool:
        return not read_only and survey.may_write_git(repository, path)

    for repository in survey.repositories:
        if may_write(repository, "HEAD"):
            shields.committing.append(repository)
        for path, shield in git_shields(repository, survey.root, partial(may_write, repository)):
            shields.add(path, shield)


def system_secrets(folder: str = "/etc") -> Iterator[str]:
    """What other users may not read. A worker that is root owns these, and needs no capability."""
    try:
        with os.scandir(folder) as listing:
            found = [(entry, entry.stat().st_mode) for entry in listing if not entry.is_symlink()]
    except OSError:
        return
    for entry, mode in found:
        secret = is_secret(entry.name) and not entry.name.endswith(".pem")
        if secret or not mode & stat.S_IROTH or stat.S_ISSOCK(mode) or entry.path == "/etc/environment":
            yield entry.path
        elif stat.S_ISDIR(mode):
            yield from system_secrets(entry.path)
