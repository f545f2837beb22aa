"""Walking a workspace to find the paths that a command must not read or change."""

import os
import stat
from dataclasses import dataclass, field

from outlast.git.repository import Repository, inside

from .access import ANY_NAME, Access, Write
from .ignoring import Ignored

_LIBRARIES = ("site-packages", "node_modules")


@dataclass(slots=True)
class Folder:
    """`new` holds for a new file whose name no rule singles out. Paths start from the workspace.

    Attributes:
        names: All that is in it, a folder's name with a final slash.
        protected: The files and links in it that must not change.
        wanted: A rule or an ignore file lets a program write in it.
    """

    path: str
    parent: "Folder | None"
    new: Write
    ignored: bool = False
    library: bool = False
    wanted: bool = False
    names: list[str] = field(default_factory=list)
    protected: dict[str, Write] = field(default_factory=dict)
    links: set[str] = field(default_factory=set)

    def child(self, name: str) -> str:
        return f"{self.path}/{name}" if self.path else name


class Survey:
    """`folders` has each folder before those in it, and none that is hidden or is git's."""

    def __init__(self, root: str, access: Access, ignored: Ignored, reserved: list[str]) -> None:
        self.root, self.access, self._ignored, self._reserved = root, access, ignored, set(reserved)
        self.hidden: list[str] = []
        self._hidden_folders: dict[str, bool] = {}
        self.unlistable: list[str] = []
        self.repositories: list[Repository] = []
        self.folders = [Folder("", None, access.write(ANY_NAME) or "denied")]
        ignored.learn_above(root)
        for folder in self.folders:
            self._visit(folder)
        ignored.complete = True

    def _visit(self, folder: Folder) -> None:
        place, access = f"{self.root}/{folder.path}".rstrip("/"), self.access
        entries = self._list(place)
        repository = Repository.at(place) if ".git" in entries else None
        if repository:
            self.repositories.append(repository)
            access.add_hooks(repository.hooks_in(self.root))
        if repository or (".gitignore" in entries and not folder.ignored):
            self._ignored.learn(place, repository)
        for name, entry in entries.items():
            path, is_folder = folder.child(name), entry.is_dir(follow_symlinks=False)
            folder.names.append(f"{name}/" if is_folder else name)
            if entry.is_symlink():
                folder.links.add(name)
            special = access.singled_out(path, name, library=folder.library)
            hidden = self._hide(entry, path, special=special, library=folder.library)
            if entry.path in self._reserved:
                continue
            if name.lower() == ".git":
                if not is_folder:
                    folder.protected[name] = "denied"
                elif access.unreadable and not hidden:
                    self._hide_within(entry.path)
                continue
            write = self._write(folder, name, special=special, is_folder=is_folder)
            if is_folder and not hidden:
                self.folders.append(self._below(folder, name, write))
            elif self._forbids(folder, name, write):
                folder.protected[name] = write
            else:
                folder.wanted = True

    def folder_in(self, folder: Folder, name: str) -> Folder:
        """As a survey would find it, if it were made."""
        special = self.access.singled_out(folder.child(name), name, library=folder.library)
        return self._below(folder, name, self._write(folder, name, special=special, is_folder=True))

    def protection(self, folder: Folder, name: str) -> Write | None:
        """Why a file of this name would be protected, if it would."""
        special = self.access.singled_out(folder.child(name), name, library=folder.library)
        write = self._write(folder, name, special=special, is_folder=False)
        return write if self._forbids(folder, name, write) else None

    def would_hide(self, place: str, *, folder: bool = False) -> bool:
        """Whether it would be hidden if it were there, as a path in git's history may not be."""
        above, _, name = place.rpartition("/")
        if not inside(above, self.root):
            return False
        if (within := self._hidden_folders.get(above)) is None:
            within = self._hidden_folders[above] = self.would_hide(above, folder=True)
        path = place[len(self.root) + 1 :]
        library = any(part in _LIBRARIES for part in path.split("/")[:-1])
        return within or (
            self.access.singled_out(path, name, library=library)
            and self.access.hidden(path, folder=folder, library=library)
        )

    def may_write_git(self, repository: Repository, path: str) -> bool:
        """A submodule's data is in the git folder of the checkout around it, whose rule covers both."""
        owner = next(each for each in self.repositories if inside(repository.git_dir, each.common_dir))
        return self.access.in_git(owner.top[len(self.root) + 1 :], path)

    def is_unwanted(self, folder: Folder) -> bool:
        return folder.new == "denied" or (
            folder.new == "unlisted" and not folder.ignored and not self.access.may_fill(folder.path)
        )

    def _write(self, folder: Folder, name: str, *, special: bool, is_folder: bool) -> Write:
        if not special:
            return folder.new
        probe = folder.child(f"{name}/{ANY_NAME}" if is_folder else name)
        return self.access.write(probe, library=folder.library or folder.ignored) or folder.new

    def _below(self, folder: Folder, name: str, write: Write) -> Folder:
        path = folder.child(name)
        ignored = folder.ignored or self._ignored.matches(f"{self.root}/{path}", folder=True)
        return Folder(path, folder, write, ignored, folder.library or name in _LIBRARIES)

    def _forbids(self, folder: Folder, name: str, write: Write) -> bool:
        if write != "unlisted":
            return write == "denied"
        place = f"{self.root}/{folder.child(name)}"
        return place in self._ignored.tracked or not (
            folder.ignored or self._ignored.matches(place, folder=False)
        )

    def _hide(self, entry: os.DirEntry[str], path: str, *, special: bool, library: bool) -> bool:
        is_folder = entry.is_dir(follow_symlinks=False)
        denied = special and self.access.hidden(path, folder=is_folder, library=library)
        if not (denied or entry.path in self._reserved or _is_channel(entry)):
            return False
        if not entry.is_symlink():
            self.hidden.append(entry.path)
        elif os.path.isfile(real := os.path.realpath(entry)) and real.startswith(f"{self.root}/"):  # noqa: PTH113
            self.hidden.append(real)
        return True

    def _hide_within(self, place: str) -> None:
        for name, entry in self._list(place).items():
            path = entry.path[len(self.root) + 1 :]
            special = self.access.singled_out(path, name, library=True)
            if not self._hide(entry, path, special=special, library=True) and entry.is_dir(
                follow_symlinks=False
            ):
                self._hide_within(entry.path)

    def _list(self, place: str) -> dict[str, os.DirEntry[str]]:
        try:
            os.stat(f"{place}/.")  # noqa: PTH116
            with os.scandir(place) as listing:
                return {entry.name: entry for entry in listing}
        except FileNotFoundError:
            return {}
        except OSError:
            self.hidden.append(place)
            self.unlistable.append(place)
            return {}


def _is_channel(entry: os.DirEntry[str]) -> bool:
    """A socket or a named pipe leads to another process, even on a read-only mount."""
    if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False) or entry.is_symlink():
        return False
    return stat.S_ISSOCK(mode := entry.stat().st_mode) or stat.S_ISFIFO(mode)
