"""Git in the sandbox: it can commit as the user, and cannot change what git runs outside."""

import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from outlast.base.text import scrub
from outlast.core.policy.guarded import GIT_DATA
from outlast.git.ignoring import user_rules
from outlast.git.repository import Repository, inside, read_config, read_text

from .sandbox import ISOLATION, KERNEL_FOLDERS, find_bubblewrap, search_path

SETTINGS_PLACE = "/run/outlast-git"
LINK = "link:"
TODO_LISTS = ("rebase-merge/git-rebase-todo", "sequencer/todo")
# These are made if they are missing, so that they can be mounted read-only. Empty, they mean nothing to git.
_FOLDERS = ("hooks", "info", "modules", "worktrees")
_IN_PROGRESS = ("rebase-merge", "rebase-apply", "sequencer")
_SETTINGS = re.compile(
    r"config(\.worktree)?|commondir|gitdir|hooks|info|modules|worktrees|remotes|branches|\.git"
    r"|objects/info/(http-)?alternates|rebase-merge/strategy",
    re.IGNORECASE,
)
_HARMLESS = re.compile(
    r"core\.(repositoryformatversion|filemode|bare|logallrefupdates|ignorecase|precomposeunicode|symlinks)"
    r"|user\.(name|email)|extensions\.(objectformat|refstorage)|remote\..*\.(url|fetch)|branch\..*\.(remote|merge)"
)
_STEP = re.compile(
    r"\s*(#.*|([presfdbltmu]|pick|reword|revert|edit|squash|fixup|drop|break|label|reset|merge"
    r"|update-ref|noop)(\s.*)?)?"
)


class Tracked(NamedTuple):
    """An entry of the index. It is `compared` if git looks at its file in the workspace."""

    path: str
    mode: str
    blob: str
    compared: bool


def git_output(
    repository: Repository,
    *arguments: str,
    data: bytes = b"",
    env: Mapping[str, str] | None = None,
    writable: str = "",
    seconds: float = 60,
) -> str:
    """Git is confined, since a repository's settings can name programs."""
    command = [
        *(find_bubblewrap().program or "bwrap", *ISOLATION, "--ro-bind", "/", "/", *KERNEL_FOLDERS),
        *("--bind", writable, writable) * bool(writable),
        *("--chdir", repository.top, "git", f"--git-dir={repository.git_dir}", "--work-tree=."),
        *("--no-replace-objects", "-c", "core.fsmonitor=false", "-c", f"core.hooksPath={os.devnull}"),
        *arguments,
    ]
    env = {"PATH": os.pathsep.join(search_path()), **(env or {})}
    done = subprocess.run(command, input=data, env=env, capture_output=True, timeout=seconds, check=True)
    return os.fsdecode(done.stdout)


def run_git(
    repository: Repository, *arguments: str, given: Sequence[str] = (), index: str = ""
) -> list[str] | None:
    """The fields of git's output, or None if it fails. It may change the index if it is `given` paths."""
    writable = (str(Path(index).parent) if index else repository.git_dir) * bool(given)
    data, env = (
        os.fsencode("".join(f"{path}\0" for path in given)),
        {"GIT_INDEX_FILE": index} if index else {},
    )
    with suppress(OSError, subprocess.SubprocessError):
        return git_output(repository, *arguments, data=data, env=env, writable=writable).split("\0")[:-1]
    return None


def in_index(repository: Repository, paths: Sequence[str]) -> list[Tracked]:
    """The tracked files at or under these paths."""
    listed = paths and run_git(repository, "--literal-pathspecs", "ls-files", "-z", "-t", "-s", "--", *paths)
    entries = (line.partition("\t") for line in listed or ())
    return [Tracked(path, facts[2:8], facts.split()[2], facts[0] == "H") for facts, _, path in entries]


def skip_worktree(
    repository: Repository, paths: Sequence[str], *, skip: bool = True, index: str = ""
) -> bool:
    """Have git take these files to be as the index has them, or stop that."""
    if not skip:
        if (tracked := run_git(repository, "ls-files", "-z")) is None:
            return not Path(repository.git_dir).exists()
        paths = sorted(set(paths).intersection(tracked))
    option = "--skip-worktree" if skip else "--no-skip-worktree"
    return (
        not paths
        or run_git(repository, "update-index", option, "-z", "--stdin", given=paths, index=index) is not None
    )


def index_without(repository: Repository, paths: Sequence[str], copy: Path) -> bool:
    """Make a copy of the index in which these files are skipped."""
    try:
        shutil.copy2(f"{repository.git_dir}/index", copy)
    except OSError:
        return False
    return skip_worktree(repository, paths, index=str(copy))


def write_settings(
    folder: Path, repository: Repository | None, agent: str, hidden: Sequence[str], *, unpack: bool
) -> None:
    """Git's system settings in the sandbox. Those of a repository come before them.

    With `unpack`, a fetch makes loose objects. That is slow, but works where the packs are read-only.
    """

    def own(name: str) -> str:
        if repository:
            return repository.setting(name)
        return next((value for _, key, value in reversed(read_config()) if key == name), "")

    name = os.environ.get("GIT_AUTHOR_NAME") or own("user.name") or f"{agent} (Outlast agent)"
    email = (
        os.environ.get("GIT_AUTHOR_EMAIL")
        or own("user.email")
        or os.environ.get("EMAIL")
        or "agent@outlast.invalid"
    )
    name, email = (
        json.dumps(re.sub(r"[\x00-\x1f]", " ", scrub(text)), ensure_ascii=False) for text in (name, email)
    )
    (folder / "config").write_text(
        f"[include]\npath = /etc/gitconfig\n[user]\nname = {name}\nemail = {email}\n"
        f"[core]\nexcludesFile = {SETTINGS_PLACE}/ignore\nattributesFile = {SETTINGS_PLACE}/attributes\n"
        "[gc]\nauto = 0\n[maintenance]\nauto = false\n" + "[transfer]\nunpackLimit = 1000000\n" * unpack,
        encoding="utf-8",
    )
    patterns = ["/" + re.sub(r"[\s*?\[\\\"]", "?", path) for path in hidden]
    excludes = [user_rules(repository) if repository else "", *patterns]
    (folder / "ignore").write_bytes(os.fsencode("\n".join(excludes) + "\n"))
    (folder / "attributes").write_bytes(
        os.fsencode("".join(f"{each} -diff\n{each}/** -diff\n" for each in patterns))
    )


def git_shields(
    repository: Repository, root: str, may_write: Callable[[str], bool]
) -> Iterator[tuple[str, str]]:
    """Each path of the repository's git folders that is to be opened, frozen or hidden."""
    writable = may_write("HEAD")
    for folder in dict.fromkeys((repository.common_dir, repository.git_dir)):
        yield folder, "open" if writable else "freeze"
        if writable:
            _make_mount_points(repository, folder)
        for path, entry in _entries(folder, deep=writable):
            known = GIT_DATA.fullmatch(path) or path in _IN_PROGRESS
            if entry.is_symlink():
                continue
            # A bare repository can have its worktrees inside it.
            if entry.is_dir() and not (known or "/" in path or path in _FOLDERS or inside(folder, root)):
                yield entry.path, "hide"
            elif not writable or path.startswith(_IN_PROGRESS):
                continue
            elif (
                _SETTINGS.fullmatch(path)
                or ("/" not in path and not known)
                or (path in ("HEAD", "index") and folder != repository.git_dir)
                or (not path.startswith("objects/") and not may_write(path))
            ):
                yield entry.path, "freeze"


def _make_mount_points(repository: Repository, folder: str) -> None:
    # Git refuses to move or remove a linked worktree that has "modules", even if that is empty.
    for name in _FOLDERS if folder == repository.common_dir else ("info",):
        with suppress(OSError):
            Path(folder, name).mkdir()
    if repository.setting("extensions.worktreeconfig"):
        with suppress(OSError):
            Path(folder, "config.worktree").touch(exist_ok=False)


def settings_in(folder: str) -> dict[str, str]:
    """The paths in a git folder that steer git, with what tells apart those that no mount can protect.

    Links count, because one can lead what git writes into any file of the user's.
    """
    return {
        path: f"{LINK}{Path(entry).readlink()}"
        if entry.is_symlink()
        else repr(read_text(entry.path) if path.startswith(_IN_PROGRESS) else "")
        for path, entry in _entries(folder, deep=True)
        if entry.is_symlink() or _SETTINGS.fullmatch(path)
    }


def is_setting(path: str) -> bool:
    """Whether git would be steered by this path of its folder, and never needs to make it for a commit."""
    return bool(_SETTINGS.fullmatch(path)) and not path.startswith(_IN_PROGRESS)


def commands_in(todo: str) -> set[str]:
    """The lines of a rebase's list of steps that may run a command."""
    return {line for line in read_text(todo).split("\n") if not _STEP.fullmatch(line)}


def is_plain(folder: str) -> bool:
    """Whether a new git folder is as `git init` or `git clone` leaves it, with nothing that git would run."""
    settings = read_config(file=f"{folder}/config")
    return (
        set(settings_in(folder)) <= {"config", "hooks", "info", "branches"}
        and not any(Path(folder, name).is_symlink() for name in ("config", "hooks", "info", "branches"))
        and bool(settings)
        and all(_HARMLESS.fullmatch(name) and "::" not in value for _, name, value in settings)
        and all(hook.suffix == ".sample" for hook in Path(folder).glob("hooks/*"))
        and not any(os.path.lexists(f"{folder}/{name}") for name in (*_IN_PROGRESS, "info/attributes"))
    )


def _entries(folder: str, *, deep: bool, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    """What is in a git folder and, if `deep`, in its folders of data, less the loose objects."""
    with suppress(OSError), os.scandir(f"{folder}/{prefix}") as listing:
        for entry in list(listing):
            path = prefix + entry.name
            yield path, entry
            data = prefix or GIT_DATA.fullmatch(path) or path in _IN_PROGRESS
            if (
                deep
                and data
                and entry.is_dir(follow_symlinks=False)
                and not re.fullmatch(r"(lfs/)?objects/..", path)
            ):
                yield from _entries(folder, deep=True, prefix=f"{path}/")
