"""Copying a whole workspace for a fork, with its repository and its installed packages.

Nothing in the copy may lead back to the source, or work in the fork would change the source.
"""

import os
import re
import shutil
import stat
import subprocess
from collections.abc import Container
from contextlib import suppress
from pathlib import Path

from outlast.base.folders import create_in, open_folder, open_in, replace_file
from outlast.git.repository import Repository, inside

# The files in which a Python environment spells out its own path, or that of a project installed in place.
_ENVIRONMENT = re.compile(
    r"pyvenv\.cfg|bin/[^/]+|lib/[^/]+/site-packages/([^/]+\.(pth|egg-link)|__editable__[^/]+\.py)"
)
_MAX_SCRIPT = 1 << 20
_SPARE_BYTES = 256 << 20
# These are the source's own, or may have been planted by a command that is still running there.
_NOT_FOR_A_COPY = re.compile(
    r"(.*/)?\.git/((modules/.+/)?(worktrees|commondir|rebase-merge|sequencer)|.+\.lock)"
)
# What a linked worktree needs of the data that all worktrees share, and of its own.
_SHARED = "config|hooks|info|lfs|objects|packed-refs|refs|reftable|shallow"
_OWN = r"HEAD|index|sharedindex\..+|config\.worktree|modules"
_LINK_IN_GIT = re.compile(r"(^|/)\.git($|/(?!hooks\b))")


def copy_workspace(source: str, target: str, leave: Container[str]) -> None:
    """Fill the empty folder `target`, or raise `OSError`. The absolute paths in `leave` are not copied."""
    files = _copy(source, target, "", leave)
    for path in files:
        folder, _, name = f"/{path}".rpartition("/")
        if name == ".git":
            _separate(source + folder, target + folder, source, target)
    environments = tuple(
        path.removesuffix("pyvenv.cfg") for path in files if f"/{path}".endswith("/pyvenv.cfg")
    )
    for path in files if environments else ():
        if any(path.startswith(each) and _ENVIRONMENT.fullmatch(path, len(each)) for each in environments):
            _repoint(path, source, target)
    for config in (f"{target}/.git/config", f"{target}/.git/config.worktree"):
        _set_config(config, "--unset-all", "core.worktree")
        _set_config(config, "core.bare", "false")


def _copy(source: str, target: str, prefix: str, leave: Container[str]) -> list[str]:
    """Gives the files' paths. No link is followed, as a command may be changing the source meanwhile."""
    copied, waiting = [], [""]
    while waiting:
        above = waiting.pop()
        with (
            suppress(FileNotFoundError, NotADirectoryError, PermissionError),
            open_folder(source, above) as old,
            open_folder(target, prefix + above, create=True) as new,
        ):
            for name in os.listdir(old):  # noqa: PTH208
                if f"{source}/{above}{name}" in leave or _NOT_FOR_A_COPY.fullmatch(prefix + above + name):
                    continue
                with suppress(FileNotFoundError, PermissionError):
                    status = os.lstat(name, dir_fd=old)
                    if stat.S_ISDIR(status.st_mode):
                        waiting.append(f"{above}{name}/")
                    elif stat.S_ISLNK(status.st_mode):
                        link = os.readlink(name, dir_fd=old)
                        link = target + link[len(source) :] if inside(link, source) else link
                        # Through such a link, git in the copy would write somewhere else.
                        if not _LINK_IN_GIT.search(prefix + above + name):
                            os.symlink(link, name, dir_fd=new)
                    elif stat.S_ISREG(status.st_mode):
                        _copy_file(old, new, name, status)
                        copied.append(above + name)
    return copied


def _copy_file(old: int, new: int, name: str, status: os.stat_result) -> None:
    if (disk := os.fstatvfs(new)).f_bavail * disk.f_frsize < status.st_size + _SPARE_BYTES:
        raise OSError("it would leave less than 256 MiB of the disk free")
    with open_in(old, name) as original, create_in(new, name, 0o600) as copy:
        shutil.copyfileobj(original, copy)
        copy.flush()
        os.fchmod(copy.fileno(), status.st_mode & 0o777)
        os.utime(copy.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))


def _separate(old: str, new: str, source: str, target: str) -> None:
    """Deal with a `.git` file. A workspace that is a linked worktree becomes a repository of its own."""
    if inside(named := Repository.named_at(new).git_dir, target) and Path(named).is_dir():
        return
    Path(new, ".git").unlink()
    if not (repository := Repository.at(source)):
        return
    own, common = repository.git_dir, repository.common_dir
    if old == source:
        _copy(common, target, ".git/", {*_all_but(common, _SHARED), f"{common}/info/sparse-checkout"})
        _copy(own, target, ".git/", _all_but(own, _OWN))
        _copy(f"{own}/info", target, ".git/info/", _all_but(f"{own}/info", "sparse-checkout"))
    elif inside(named := Repository.named_at(old).git_dir, f"{own}/modules"):
        module = f"{target}/.git{named.removeprefix(own)}"
        replace_file(new, ".git", os.fsencode(f"gitdir: {os.path.relpath(module, new)}\n"))
        for config in (f"{module}/config", f"{module}/config.worktree"):
            _set_config(config, "core.worktree", os.path.relpath(new, module))


def _all_but(folder: str, names: str) -> set[str]:
    return {str(each) for each in Path(folder).glob("*") if not re.fullmatch(names, each.name)}


def _repoint(path: str, source: str, target: str) -> None:
    file = Path(target, path)
    if file.stat().st_size <= _MAX_SCRIPT and b"\0" not in (old := file.read_bytes()):
        whole = re.escape(os.fsencode(source)) + rb"(?![\w.-])"
        if (new := re.sub(whole, lambda _: os.fsencode(target), old)) != old:
            with suppress(PermissionError):
                replace_file(target, path, new)


def _set_config(file: str, *change: str) -> None:
    if Path(file).is_file():
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "config", "--file", file, *change]
            subprocess.run(command, cwd="/", capture_output=True, timeout=10, check=False)
