"""The places besides the workspace where a command can write: /tmp, home and the caches."""

import os
import stat
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path

from outlast.toolkit._jobs.folders import remove, stop_jobs
from outlast.toolkit._jobs.session import Session

_CACHE, _LASTING_TMP = "/.outlast/cache", "/.outlast/tmp"
_MAX_LINKS, _MAX_MOUNTS = 1000, 64


def scratch_mounts(
    stack: ExitStack, session: Session | None, later: Sequence[str], *, read_only: bool
) -> list[str]:
    """Arguments for bubblewrap, which go before the `later` ones."""
    home = ["--tmpfs", str(Path.home())] * (Path.home() != Path("/"))
    if session is None:
        return ["--tmpfs", "/tmp", *home]
    taken = _names_in_tmp([*home, *later])
    if read_only:
        return [*_read_only_view(stack, session, taken), *home]
    session.cache.mkdir(parents=True, exist_ok=True)
    tmp = ["--bind", str(session.tmp), "/tmp", *_mount_points(session, taken)]
    return [*tmp, "--bind", str(session.cache), _CACHE, *home]


def cache_variables(*, read_only: bool) -> dict[str, str]:
    """Go can use modules that it cannot write to. The other caches of a read-only line are in its home."""
    modules = {"GOMODCACHE": f"{_CACHE}/go-modules"}
    if read_only:
        return modules
    others = {"npm_config_cache": f"{_CACHE}/npm", "GRADLE_USER_HOME": f"{_CACHE}/gradle"}
    return {**modules, **others, "XDG_CACHE_HOME": _CACHE, "UV_LINK_MODE": "copy"}


def _names_in_tmp(arguments: Sequence[str]) -> set[str]:
    """The names in /tmp at or below which something is mounted, as when the workspace is there."""
    places = [word for word, following in pairwise([*arguments, "--"]) if following.startswith("--")]
    return {place.split("/")[2] for place in places if place.startswith("/tmp/")}


def _mount_points(session: Session, names: set[str]) -> Iterator[str]:
    """Bubblewrap follows links as it makes a mount point, so no command may replace a part of the path.

    Each name gets a mount of the command's own, which the command can neither rename nor remove.
    """
    if not names <= session.mount_points:
        stop_jobs(session.folder, "because the sandbox's mounts have changed")
    session.mount_points |= names
    session.tmp.chmod(0o700)
    for name in sorted(session.mount_points):
        point, is_file = session.tmp / name, Path("/tmp", name).is_file()
        if point.is_symlink() or (point.exists() and not (point.is_file() if is_file else point.is_dir())):
            remove(point)
        if not is_file:
            yield from ("--tmpfs", f"/tmp/{name}")


def _read_only_view(stack: ExitStack, session: Session, taken: set[str]) -> list[str]:
    """A /tmp of the line's own, which shows what the run's has. So it reads those, and leaves nothing."""
    source, cache = session.tmp, ["--ro-bind-try", str(session.cache), _CACHE]
    source.chmod(0o700)
    if any(job.keeper for job in session.running()):
        # A read-only mount would still let it talk to them, through their sockets and named pipes.
        # And they could swap a name for a link, which bubblewrap would follow as it mounts that name.
        source, cache = Path(tempfile.mkdtemp(dir=session.folder)), []
        stack.callback(remove, source)
        _link_files(session.tmp, source)
    names = sorted({entry.name for entry in source.iterdir()} - taken)[:_MAX_LINKS]
    # `find` and `grep -r` pass over links, so folders and the newest files get mounts, which are slower.
    found = {name: (source / name).lstat() for name in names}
    plain = [name for name in names if stat.S_IFMT(found[name].st_mode) in (stat.S_IFDIR, stat.S_IFREG)]
    plain.sort(key=lambda name: (stat.S_ISDIR(found[name].st_mode), found[name].st_mtime))
    mounted = plain[-_MAX_MOUNTS:]
    view = ["--ro-bind", str(source), _LASTING_TMP, *cache, "--tmpfs", "/tmp"]
    for name in names:
        option, folder = ("--ro-bind", source) if name in mounted else ("--symlink", _LASTING_TMP)
        view += [option, f"{folder}/{name}", f"/tmp/{name}"]
    return view


def _link_files(source: Path, copy: Path) -> None:
    """Give `copy` the folders, files and links of `source`, which may change meanwhile, and nothing else."""
    for folder, folders, files, descriptor in os.fwalk(source):
        here = copy / os.path.relpath(folder, source)
        if here.is_symlink() or not here.is_dir():
            folders.clear()
            continue
        for name in folders + files:
            with suppress(OSError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=descriptor).st_mode):
                    (here / name).mkdir()
                    continue
                os.link(name, here / name, src_dir_fd=descriptor, follow_symlinks=False)
                if not (here / name).is_symlink() and not (here / name).is_file():
                    (here / name).unlink()
