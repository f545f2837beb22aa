"""Reading and replacing files byte for byte. Each name is opened from its parent, and no link is followed."""

import errno
import os
import stat
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager, suppress

from outlast.base.folders import create_in, open_folder, open_in, replacing
from outlast.core.log.trees import EXECUTABLE, LEFT_OUT, LINK, PLAIN, Change, File, file_digest

MAX_FILE = 10 << 20


@contextmanager
def open_parent(root: str, path: str, *, create: bool = False) -> Iterator[tuple[int, str]]:
    """The folder that holds the path, and its last name."""
    *above, name = parts = path.split("/")
    if any(part == ".." or part.lower() == ".git" for part in parts):
        raise OSError(errno.EPERM, "no checkpoint has such a path")
    with open_folder(root, "/".join(above), create=create) as folder:
        yield folder, name


def read_in(folder: int, name: str) -> tuple[File | None, bytes]:
    """What is there and its content, which for a link is its target. A folder counts as no file."""
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if stat.S_ISLNK(status.st_mode):
            data = os.readlink(os.fsencode(name), dir_fd=folder)
            return File(LINK, file_digest(data)), data
        if not stat.S_ISREG(status.st_mode):
            return None if stat.S_ISDIR(status.st_mode) else LEFT_OUT, b""
        if status.st_size > MAX_FILE:
            return File(0, f"{status.st_size}:{status.st_mtime_ns}"), b""
        with open_in(folder, name) as file:
            data = file.read(status.st_size) or b""
    except (FileNotFoundError, NotADirectoryError):
        return None, b""
    except OSError:
        return LEFT_OUT, b""
    mode = EXECUTABLE if status.st_mode & stat.S_IXUSR else PLAIN
    return File(mode, file_digest(data), status.st_mode & 0o777), data


def read(root: str, path: str) -> tuple[File | None, bytes]:
    try:
        with open_parent(root, path) as (folder, name):
            return read_in(folder, name)
    except OSError as error:
        return None if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP) else LEFT_OUT, b""


def apply(
    root: str, changes: Mapping[str, Change], content: Callable[[str], bytes], folders: Container[str]
) -> dict[str, str]:
    """Make each change whose file is still as `old` has it, and say why any other was not made.

    A folder that this empties goes too, unless it is among `folders`.
    """
    failed = {}
    # Deletions come first, since a file may take the place of a folder, or a folder that of a file.
    for path, (old, new) in sorted(changes.items(), key=lambda each: each[1].new is not None):
        try:
            with open_parent(root, path, create=new is not None) as (folder, name):
                if read_in(folder, name)[0] != old:
                    failed[path] = "it has just changed"
                elif new:
                    _write(folder, name, new, content(new.digest))
                else:
                    os.unlink(name, dir_fd=folder)
        except OSError as error:
            failed[path] = f"it cannot be changed ({error.strerror})"
        above = path
        with suppress(OSError):
            while not new and (above := above.rpartition("/")[0]) and f"{above}/" not in folders:
                with open_parent(root, above) as (folder, name):
                    os.rmdir(name, dir_fd=folder)
    return failed


def _write(folder: int, name: str, file: File, data: bytes) -> None:
    """All of it or nothing. A file that has other hard links keeps its content under those."""
    with replacing(folder, name) as draft:
        if file.mode == LINK:
            os.symlink(data, draft, dir_fd=folder)
        else:
            with create_in(folder, draft, 0o600) as new:
                new.write(data)
                os.fchmod(new.fileno(), file.permissions)
        with suppress(FileNotFoundError, NotADirectoryError):
            os.rmdir(name, dir_fd=folder)
