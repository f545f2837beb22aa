"""Opening and replacing files by paths that are resolved and judged already.

Each name is opened from its parent's descriptor and never through a link, so that a link which is
swapped in after the judgement leads nowhere.
"""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedReader, BufferedWriter
from pathlib import Path

FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


@contextmanager
def open_folder(root: str | Path, path: str, *, create: bool = False) -> Iterator[int]:
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in filter(None, path.split("/")):
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            parent, folder = folder, os.open(name, FOLDER, dir_fd=folder)
            os.close(parent)
        yield folder
    finally:
        os.close(folder)


def open_in(folder: int | None, name: str) -> BufferedReader:
    """Open a regular file. Merely opening a pipe or device has effects, so its kind is checked first."""
    _require_regular(os.stat(name, dir_fd=folder, follow_symlinks=False))
    descriptor = os.open(name, _FILE, dir_fd=folder)
    try:
        _require_regular(os.fstat(descriptor))
    except OSError:
        os.close(descriptor)
        raise
    return os.fdopen(descriptor, "rb")


def open_file(root: str | Path, path: str) -> BufferedReader:
    parent, _, name = path.rpartition("/")
    with open_folder(root, parent) as folder:
        return open_in(folder, name)


def create_in(folder: int, name: str, mode: int) -> BufferedWriter:
    return os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb")


@contextmanager
def replacing(folder: int, name: str) -> Iterator[str]:
    """Gives the name of a draft to make, which takes the file's place unless there is an error."""
    draft = f".outlast-{secrets.token_hex(8)}.tmp"
    try:
        yield draft
        os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft, dir_fd=folder)


def replace_file(root: str | Path, path: str, data: bytes) -> None:
    """Write all of `data` or nothing, keeping the permissions and, where allowed, the owner."""
    parent, _, name = path.rpartition("/")
    with open_folder(root, parent, create=True) as folder:
        old = _writable(folder, name)
        with replacing(folder, name) as draft, create_in(folder, draft, 0o600 if old else 0o666) as file:
            file.write(data)
            file.flush()
            if old:
                with suppress(OSError):
                    os.fchown(file.fileno(), -1, old.st_gid)
                    os.fchown(file.fileno(), old.st_uid, -1)
                os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
            os.fsync(file.fileno())
        # The file is in place by now, and some file systems cannot sync a folder.
        with suppress(OSError):
            os.fsync(folder)


def _writable(folder: int, name: str) -> os.stat_result | None:
    """A rename asks only the folder's leave, so the file's own is checked here."""
    try:
        old = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    _require_regular(old)
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise OSError(errno.EACCES, "it is read-only")
    return old


def _require_regular(status: os.stat_result) -> None:
    if not stat.S_ISREG(status.st_mode):
        code = {stat.S_IFDIR: errno.EISDIR, stat.S_IFLNK: errno.ELOOP}.get(stat.S_IFMT(status.st_mode))
        raise OSError(code or errno.EINVAL, "it is a pipe, socket or device, not a file")
