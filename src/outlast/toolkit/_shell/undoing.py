"""Undoing what mounts cannot prevent. Nothing is destroyed, since the user may have made it meanwhile."""

import os
import secrets
import shutil
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from outlast.base.folders import create_in, open_folder, open_in
from outlast.base.text import digest
from outlast.git.repository import read_text

from .admitting import is_suspect
from .git import LINK, TODO_LISTS, commands_in, is_plain, is_setting, settings_in
from .shielding import Shields
from .surveying import Folder, Survey


@dataclass
class Baseline:
    """The workspace as a command found it. Paths start from the workspace, except those of git folders.

    Attributes:
        names: What each folder held, or None if the command cannot write in it. A link's name ends in "/@".
        copied: The name of each protected file's copy, which stands for its version.
        settings: The settings in each git folder that a process of the run can write in.
        commands: The commands in each list of a rebase's steps.
        hooks: The paths outside those that git runs or takes settings from.
        unlistable: The folders that could not be listed.
        approved: A person approved the command.
    """

    names: dict[str, list[str] | None]
    copied: dict[str, str]
    settings: dict[str, dict[str, str]]
    commands: dict[str, list[str]]
    hooks: list[str]
    unlistable: list[str]
    approved: bool

    @classmethod
    def take(
        cls, survey: Survey, shields: Shields, copies: Path, folders: list[str], *, approved: bool
    ) -> "Baseline":
        copies.mkdir(exist_ok=True)
        have, copied = {copy.name for copy in copies.iterdir()}, {}
        for path in shields.copied:
            if version := _version(f"{survey.root}/{path}"):
                with suppress(FileNotFoundError, NotADirectoryError):
                    if version not in have:
                        _copy(survey.root, path, copies / version)
                    copied[path] = version
        for name in have.difference(copied.values()):
            (copies / name).unlink(missing_ok=True)
        lists = [f"{folder}/{name}" for folder in folders for name in TODO_LISTS]
        return cls(
            names={each.path: None for each in survey.folders}
            | {each.path: _names(each) for each in shields.open},
            copied=copied,
            settings={folder: settings_in(folder) for folder in folders},
            commands={todo: sorted(commands_in(todo)) for todo in lists},
            hooks=sorted(survey.access.hooks),
            unlistable=survey.unlistable,
            approved=approved,
        )

    def carry_on(
        self, survey: Survey, last: "Baseline", judged: set[str], suspect: Callable[[str], bool]
    ) -> None:
        """A living job keeps its open folders, and what it made after `last` was compared is still new."""
        for folder in survey.folders:
            if self.names[folder.path] is None and last.names.get(folder.path, []) is None:
                continue
            paths = {name: folder.child(name) for name in folder.protected}
            late = {
                name
                for name, path in paths.items()
                if path not in judged and suspect(f"{survey.root}/{path}")
            }
            self.names[folder.path] = [each for each in _names(folder) if each.partition("/")[0] not in late]
            for name in late:
                self.copied.pop(paths[name], None)

    def lacks_git(self, folder: str) -> bool:
        names = self.names.get(folder, [])
        return names is not None and ".git/" not in names


@dataclass
class Undo:
    """Moves what it takes away into `aside`, and lists it in `paths`.

    A new path that is not `suspect` is known to be somebody else's.
    """

    root: str
    aside: Path
    suspect: Callable[[str], bool]
    paths: list[str] = field(default_factory=list)

    @classmethod
    def into(cls, root: str, folder: Path, notes: Path) -> "Undo":
        name = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"
        return cls(root, folder / name, partial(is_suspect, notes))

    def git_folders(self, before: Baseline) -> None:
        """This comes first, because a survey reads git's settings."""
        for folder, known in before.settings.items():
            with suppress(OSError):
                Path(folder).chmod(Path(folder).stat().st_mode | stat.S_IRWXU)
            for path, _ in sorted(settings_in(folder).items() - known.items()):
                if (
                    self.suspect(place := f"{folder}/{path}")
                    or not is_setting(path)
                    or Path(place).is_socket()
                ):
                    self._take(folder, path, f".git/{path}")
            for path, was in known.items():
                if was.startswith(LINK) and "/" not in path and not os.path.lexists(f"{folder}/{path}"):
                    Path(folder, path).symlink_to(was.removeprefix(LINK))
            for name in TODO_LISTS:
                todo = f"{folder}/{name}"
                if planted := commands_in(todo).difference(before.commands[todo]):
                    steps = [line for line in read_text(todo).split("\n") if line not in planted]
                    self._take(folder, name, f".git/{name}")
                    above, _, last = name.partition("/")
                    with open_folder(folder, above) as parent, create_in(parent, last, 0o666) as file:
                        file.write(os.fsencode("\n".join(steps)))

    def files(self, before: Baseline, survey: Survey, copies: Path, accepted: set[str]) -> None:
        for folder in survey.folders:
            if (known := before.names.get(folder.path, [])) is not None:
                for name in _strays(survey, folder, set(known), self.suspect):
                    if folder.child(name) not in accepted:
                        self._take(self.root, folder.child(name))
        for folder in reversed(survey.folders):
            new = folder.path not in before.names and survey.is_unwanted(folder) and _was_open(before, folder)
            if new and self.suspect(f"{self.root}/{folder.path}"):
                parent, _, name = folder.path.rpartition("/")
                with suppress(OSError), open_folder(self.root, parent) as above:
                    os.rmdir(name, dir_fd=above)
                    self.paths += [folder.path] * (not folder.names)
        for path, version in before.copied.items():
            if path in accepted or (now := _version(place := f"{self.root}/{path}")) == version:
                continue
            # A command that puts another file in this one's place makes the path suspect.
            replaced = now and now.partition("-")[0] != version.partition("-")[0]
            if (
                not replaced
                or os.path.realpath(Path(place).parent) != str(Path(place).parent)
                or self.suspect(place)
            ):
                self._put_back(path, copies / version)

    def _take(self, base: str, path: str, shown: str = "") -> None:
        parent, _, name = path.rpartition("/")
        place = self.aside / (shown or path)
        with suppress(FileNotFoundError, NotADirectoryError), open_folder(base, parent) as folder:
            source = Path(f"/proc/self/fd/{folder}/{name}")
            if stat.S_ISDIR(mode := source.lstat().st_mode) and not os.access(
                source, os.R_OK | os.W_OK | os.X_OK
            ):
                source.chmod(mode | stat.S_IRWXU)
            _make_writable(folder)
            place.parent.mkdir(parents=True, exist_ok=True)
            if os.path.lexists(place):
                place = place.with_name(f"{secrets.token_hex(3)}-{place.name[:200]}")
            if stat.S_ISDIR(mode) or stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                shutil.move(source, place)
            else:
                source.unlink()
            self.paths.append(shown or path)

    def _put_back(self, path: str, copy: Path) -> None:
        """Links are never followed on the way, so a command cannot lead this out of the workspace."""
        parts, count = path.split("/"), len(self.paths)
        for depth in range(1, len(parts)):
            above = Path(self.root, *parts[:depth])
            if above.is_symlink() or not above.is_dir():
                self._take(self.root, "/".join(parts[:depth]))
        self._take(self.root, path)
        with open_folder(self.root, "/".join(parts[:-1]), create=True) as folder:
            _make_writable(folder)
            if copy.is_symlink():
                os.symlink(copy.readlink(), parts[-1], dir_fd=folder)
            else:
                mode = stat.S_IMODE(copy.stat().st_mode)
                with create_in(folder, parts[-1], mode) as file, copy.open("rb") as source:
                    shutil.copyfileobj(source, file)
                    os.fchmod(file.fileno(), mode)
        self.paths[count:] = [path]


def _copy(root: str, path: str, copy: Path) -> None:
    """No link is followed, or a background process could have a file from outside copied and put back."""
    parent, _, name = path.rpartition("/")
    with open_folder(root, parent) as folder:
        if stat.S_ISLNK(mode := os.lstat(name, dir_fd=folder).st_mode):
            copy.symlink_to(os.readlink(name, dir_fd=folder))
            return
        with open_in(folder, name) as source, (draft := copy.with_name("draft")).open("wb") as file:
            shutil.copyfileobj(source, file)
    draft.chmod(stat.S_IMODE(mode))
    draft.rename(copy)


def _strays(survey: Survey, folder: Folder, known: set[str], suspect: Callable[[str], bool]) -> Iterator[str]:
    """The new names in a folder that a command may not make."""
    names = set(_names(folder))
    for listed in sorted(names - known):
        name = listed.partition("/")[0]
        place = Path(survey.root, folder.child(name))
        if name.lower() == ".git":
            free = folder.new == "allowed" or (folder.ignored and folder.new != "denied")
            # Some tools mark a cache with an empty file of this name.
            empty = listed == name and place.is_file() and not place.stat().st_size
            if not (free and (empty or (listed.endswith("/") and is_plain(str(place))))):
                yield name
        elif name in folder.links:
            dodges = survey.access.leads_to_restricted(folder.child(name))
            yield from [name] * ((dodges or name in folder.protected) and suspect(str(place)))
        # A socket is made by a call that is not judged.
        elif name in folder.protected and (suspect(str(place)) or place.is_socket()):
            yield name
    if _is_git_folder(names) and not _is_git_folder(known) and not is_plain(f"{survey.root}/{folder.path}"):
        yield from sorted(
            {"HEAD", "objects", "refs", "commondir"} & {each.partition("/")[0] for each in names - known}
        )


def _is_git_folder(listed: set[str]) -> bool:
    """Git takes any such folder for a repository when it is run inside it."""
    names = {name.partition("/")[0] for name in listed} if listed & {"HEAD", "HEAD/@"} else set()
    return "commondir" in names or {"objects", "refs"} <= names


def _was_open(before: Baseline, folder: Folder) -> bool:
    return folder.parent is not None and before.names.get(folder.parent.path, []) is not None


def _names(folder: Folder) -> list[str]:
    return [f"{name}/@" if name in folder.links else name for name in folder.names]


def _make_writable(folder: int) -> None:
    if not os.access(".", os.W_OK, dir_fd=folder):
        os.fchmod(folder, os.fstat(folder).st_mode | stat.S_IRWXU)


def _version(path: str) -> str | None:
    """No program can set a file's change time, so any write, link or change of mode gives a new version."""
    with suppress(OSError):
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode) or (stat.S_ISREG(status.st_mode) and os.access(path, os.R_OK)):
            return f"{status.st_ino}-{digest(ascii((path, status.st_size, status.st_ctime_ns)))[:32]}"
    return None
