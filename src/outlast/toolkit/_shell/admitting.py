"""Judging each name that a command is about to make.

A denied name is refused. One that is merely not allowed is noted, and taken away if it stays, since programs
write drafts beside the files that they may change. Any other forbidden path that appears is somebody else's.
"""

import os
import stat
from functools import lru_cache
from pathlib import Path

from outlast.git.repository import Repository, inside, version_of

from .git import is_setting
from .surveying import Folder, Survey


class Admission:
    """`notes` gets each suspect path before it can exist. With a final slash, it stands for all below."""

    def __init__(self, survey: Survey, notes: Path) -> None:
        self._survey, self._notes, self._top = survey, notes, f"{survey.root}/"
        self._folder = lru_cache(maxsize=4096)(self._find_folder)
        self._noted: set[str] = set()
        git = {folder: each for each in survey.repositories for folder in (each.git_dir, each.common_dir)}
        self._git = sorted(git.items(), key=lambda each: -len(each[0]))

    def admits(self, path: str, mode: int) -> bool:
        survey, own = self._survey, path[len(self._top) :]
        for git, repository in self._git:
            # A bare repository can have the workspace inside it.
            if inside(path, git) and not (inside(path, survey.root) and inside(survey.root, git)):
                return self._admits_to_git(repository, path[len(git) + 1 :], mode)
        # Whether a new repository is harmless depends on what its files say, so it is judged afterwards.
        if not path.startswith(self._top) or ".git" in own.lower().split("/"):
            return True
        if stat.S_ISDIR(mode):
            folder = self._folder(own)
            if folder.new == "denied" and not survey.access.spells_out(own):
                return False
            # It may be meant for ignored files, and is removed if it stays empty.
            if survey.is_unwanted(folder):
                self._note(path)
            return True
        above, _, name = own.rpartition("/")
        why = survey.protection(self._folder(above), name)
        if why == "denied" or (stat.S_ISLNK(mode) and survey.access.leads_to_restricted(own)):
            return False
        if why and os.path.lexists(path):
            return not self._noted.isdisjoint((path, "/"))
        if why:
            self._note(path)
        return True

    def lose_sight(self, folder: str = "") -> None:
        if not folder or any(inside(folder, top) for top in (self._top, *dict(self._git))):
            self._note(f"{folder}/")

    def _admits_to_git(self, repository: Repository, path: str, mode: int) -> bool:
        if stat.S_ISLNK(mode) or is_setting(path):
            return False
        is_ref = path.startswith("refs/") and stat.S_ISREG(mode) and not path.endswith(".lock")
        return not is_ref or self._survey.may_write_git(repository, path)

    def _find_folder(self, path: str) -> Folder:
        folder = self._survey.folders[0]
        for name in filter(None, path.split("/")):
            folder = self._survey.folder_in(folder, name)
        return folder

    def _note(self, path: str) -> None:
        if path not in self._noted:
            with self._notes.open("ab") as notes:
                notes.write(os.fsencode(f"{path}\0"))
            self._noted.add(path)


def is_suspect(notes: Path, path: str) -> bool:
    """Whether a command may have made this path, though it is forbidden. Ask only once it has been seen."""
    noted = _read_notes(notes, version_of(str(notes)))
    above = (path[: at + 1] for at, letter in enumerate(f"{path}/") if letter == "/")
    return not noted.isdisjoint([f"{path}/", path, *above])


@lru_cache(maxsize=8)
def _read_notes(notes: Path, version: object) -> frozenset[str]:
    return frozenset(os.fsdecode(notes.read_bytes()).split("\0") if version else ())
