"""Making files, folders and links for a command, so that one which it may not make never exists.

To judge a path and then let the call proceed is not sound, since the command can change the path in between.
So the worker makes the name itself, through the sandbox's own mounts and with no more rights than it has.
"""

import ctypes
import errno
import os
import re
import stat
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple, Protocol

from outlast.base.folders import FOLDER

from .seccomp import Call, number_of, syscall

# The line's parent writes this before it starts the line. Whatever comes earlier is bubblewrap at work.
FIRST_WRITE = "/proc/self/oom_score_adj"
_HERE, _NO_REPLACE, _MAX_PATH, _MAX_LINKS, _RETRIES = -100, 1, 4096, 40, 20
# Each level of a renamed folder takes one of the worker's descriptors. What is deeper is judged afterwards.
_MAX_DEPTH = 64
_NO_MOUNTS, _NO_MAGIC_LINKS, _IN_ROOT = 0x01, 0x02, 0x10
_STREAMS = {"/dev/stdin": "0", "/dev/stdout": "1", "/dev/stderr": "2"}
_OWN_FILE = re.compile(r"/(?:dev|proc/self)/fd/(\d+)")
# The older calls, as the newer ones that do the same.
_OLDER: dict[str, Callable[..., tuple[str, list[int]]]] = {
    "open": lambda *given: ("openat", [_HERE, *given]),
    "creat": lambda path, mode, *_: ("openat", [_HERE, path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, mode]),
    "mkdir": lambda *given: ("mkdirat", [_HERE, *given]),
    "mknod": lambda *given: ("mknodat", [_HERE, *given]),
    "symlink": lambda text, path, *_: ("symlinkat", [text, _HERE, path]),
    "link": lambda old, new, *_: ("linkat", [_HERE, old, _HERE, new, 0]),
    "rename": lambda old, new, *_: ("renameat2", [_HERE, old, _HERE, new, 0]),
    "renameat": lambda *given: ("renameat2", [*given[:4], 0]),
}


class Judge(Protocol):
    """Paths are absolute, and hold no link."""

    def admits(self, path: str, mode: int) -> bool:
        """Whether the command may have something of this kind there."""

    def lose_sight(self, folder: str = "") -> None:
        """Names may come to be in this folder, or anywhere, that `admits` was not asked about."""


class _UnusualError(Exception):
    """Only the kernel can do this call as it is meant."""


class _Place(NamedTuple):
    folder: int
    name: str
    path: str


class Creator:
    """Answers the calls of one sandbox."""

    def __init__(self, stack: ExitStack, judge: Judge) -> None:
        self._stack, self._judge = stack.enter_context(ExitStack()), judge
        self._root, self._users = -1, ""

    def __call__(self, call: Call) -> None:
        try:
            if call.name and not self._users:
                self._await_first_write(call)
            elif not call.name or _link(f"/proc/{call.thread}/ns/user") != self._users:
                raise _UnusualError
            else:
                with ExitStack() as opened:
                    result = _Request(call, opened, self._root, self._judge).carry_out()
                # Only now, since a file that the worker still has open cannot be run, and keeps its locks.
                call.finish(result)
        except _UnusualError:
            self._judge.lose_sight()
            call.proceed()
        except OSError as error:
            call.finish(error=error.errno or errno.EIO)

    def _await_first_write(self, call: Call) -> None:
        path = {"open": 0, "openat": 1}.get(call.name)
        if path is not None and _text(call, call.arguments[path]) == FIRST_WRITE:
            with _or_unusual():
                self._root = os.open(f"/proc/{call.thread}/root", os.O_PATH)
            self._stack.callback(os.close, self._root)
            self._users = _link(f"/proc/{call.thread}/ns/user")
        call.proceed()


class _Request:
    def __init__(self, call: Call, opened: ExitStack, root: int, judge: Judge) -> None:
        self._call, self._opened, self._root, self._judge = call, opened, root, judge

    def carry_out(self) -> int:
        call = self._call
        name, given = (
            _OLDER[call.name](*call.arguments) if call.name in _OLDER else (call.name, call.arguments)
        )
        if name == "openat":
            flags = ctypes.c_int(given[2]).value
            file = self._open(self._path(*given[:2]), flags, stat.S_IMODE(given[3] & 0xFFFF))
            os.set_blocking(file, not flags & os.O_NONBLOCK)
            return call.give(file, flags)
        if name == "mkdirat":
            new = self._new(given[0], given[1], stat.S_IFDIR)
            with self._umask():
                os.mkdir(new.name, given[2] & 0o7777, dir_fd=new.folder)
        elif name == "mknodat":
            new = self._new(given[0], given[1], stat.S_IFREG)
            with self._umask():
                os.mknod(new.name, given[2] & 0xFFFF, given[3] & 0x7FFFFFFF, dir_fd=new.folder)
        elif name == "symlinkat":
            new = self._new(given[1], given[2], stat.S_IFLNK)
            os.symlink(_text(call, given[0]), new.name, dir_fd=new.folder)
        elif name == "linkat":
            self._link(*given[:5])
        elif name == "renameat2":
            self._rename(*given[:5])
        else:
            # A program that finds no openat2 or io_uring uses the calls above.
            raise _error(errno.ENOSYS)
        return 0

    def _open(self, path: str, flags: int, mode: int) -> int:
        if flags & (os.O_PATH | os.O_DIRECTORY) or path.endswith("/"):
            raise _UnusualError
        # Nothing here may wait, as opening a pipe or a leased file can.
        flags |= os.O_NONBLOCK
        for _ in range(_MAX_LINKS):
            if own := _STREAMS.get(path) or ((match := _OWN_FILE.fullmatch(path)) and match[1]):
                found = self._keep(os.open(f"/proc/{self._call.thread}/fd/{own}", os.O_PATH))
                self._call.confirm()
                return self._reopen(found, flags)
            place = self._place(path)
            try:
                found = self._keep(os.open(place.name, os.O_PATH | os.O_NOFOLLOW, dir_fd=place.folder))
            except FileNotFoundError:
                self._require(place.path, stat.S_IFREG)
                with suppress(FileExistsError), self._umask():
                    return self._keep(os.open(place.name, flags | os.O_EXCL, mode, dir_fd=place.folder))
                continue
            if flags & os.O_EXCL:
                raise _error(errno.EEXIST)
            if not stat.S_ISLNK(kind := os.fstat(found).st_mode):
                if flags & (os.O_ACCMODE | os.O_TRUNC):
                    self._require(place.path, kind)
                return self._reopen(found, flags)
            if flags & os.O_NOFOLLOW:
                break
            path = os.path.join(place.path.rpartition("/")[0] or "/", os.readlink("", dir_fd=found))  # noqa: PTH118
        raise _error(errno.ELOOP)

    def _reopen(self, found: int, flags: int) -> int:
        """What a terminal or a file of /proc does depends on who opens it, and a named pipe has to wait."""
        status, source = os.fstat(found), f"/proc/self/fd/{found}"
        plain = stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)
        like_null = stat.S_ISCHR(status.st_mode) and os.major(status.st_rdev) == 1
        if not ((plain and os.fstatvfs(found).f_blocks) or like_null or _link(source).startswith("pipe:")):
            raise _UnusualError
        return self._keep(os.open(source, flags & ~os.O_NOFOLLOW))

    def _link(self, old_folder: int, old_path: int, folder: int, path: int, flags: int) -> None:
        old = self._place(self._path(old_folder, old_path))
        kind = os.lstat(old.name, dir_fd=old.folder).st_mode
        if flags & 0xFFFFFFFF and not stat.S_ISREG(kind):
            raise _UnusualError
        new = self._new(folder, path, kind)
        self._require(old.path, kind)
        os.link(old.name, new.name, src_dir_fd=old.folder, dst_dir_fd=new.folder, follow_symlinks=False)
        self._expect(new, kind)

    def _rename(self, old_folder: int, old_path: int, folder: int, path: int, flags: int) -> None:
        paths = self._path(old_folder, old_path), self._path(folder, path)
        old, new = map(self._place, paths)
        kind = os.lstat(old.name, dir_fd=old.folder).st_mode
        if (flags := flags & 0xFFFFFFFF) & ~_NO_REPLACE:
            raise _UnusualError
        # This is how `mv` learns that its target is a folder to move into.
        if flags and _exists(new):
            raise _error(errno.EEXIST)
        if not stat.S_ISDIR(kind) and any(each.endswith("/") for each in paths):
            raise _error(errno.ENOTDIR)
        # Linux keeps a mount point from being renamed only by those who are in its namespace.
        for place in (old, new):
            try:
                self._resolve(place.folder, place.name, os.O_NOFOLLOW, _NO_MOUNTS)
            except FileNotFoundError:
                pass
            except OSError as error:
                raise _error(errno.EBUSY) from error
        for inner, mode in _tree(old.folder, old.name, kind):
            self._require(old.path + inner, mode)
            self._require(new.path + inner, mode)
        if stat.S_ISDIR(kind):
            # Another command may be adding to it.
            self._judge.lose_sight(new.path)
        names = os.fsencode(old.name), os.fsencode(new.name)
        syscall(number_of("renameat2"), old.folder, names[0], new.folder, names[1], flags)
        self._expect(new, kind)

    def _expect(self, place: _Place, kind: int) -> None:
        """Another command may have swapped what was judged for something else."""
        with suppress(FileNotFoundError):
            if stat.S_IFMT(os.lstat(place.name, dir_fd=place.folder).st_mode) != stat.S_IFMT(kind):
                self._judge.lose_sight()

    def _new(self, folder: int, path: int, kind: int) -> _Place:
        text = self._path(folder, path)
        if not stat.S_ISDIR(kind):
            place = self._place(text)
        elif (place := self._place(text, dots=True)).name in ("", ".", ".."):
            raise _error(errno.EEXIST)
        if _exists(place):
            raise _error(errno.EEXIST)
        if text.endswith("/") and not stat.S_ISDIR(kind):
            raise _error(errno.ENOENT)
        self._require(place.path, kind)
        return place

    def _require(self, path: str, kind: int) -> None:
        if not self._judge.admits(path, kind):
            raise _error(errno.EROFS)

    def _path(self, folder: int, address: int) -> str:
        if (path := _text(self._call, address)).startswith("/"):
            return path
        number = ctypes.c_int(folder).value
        start = _link(f"/proc/{self._call.thread}/{'cwd' if number == _HERE else f'fd/{number}'}")
        if not path or not start.startswith("/") or start.endswith(" (deleted)"):
            raise _UnusualError
        return f"{start.rstrip('/')}/{path}"

    def _place(self, path: str, *, dots: bool = False) -> _Place:
        """The folder is open, so what is judged is where the name goes."""
        above, _, name = path.rstrip("/").rpartition("/")
        if path.startswith(("/proc/", "/dev/fd/")) or (name in ("", ".", "..") and not dots):
            raise _UnusualError
        with _or_unusual(FileNotFoundError, NotADirectoryError):
            folder = self._resolve(self._root, above or "/", os.O_DIRECTORY, _IN_ROOT | _NO_MAGIC_LINKS)
        return _Place(folder, name, f"{_link(f'/proc/self/fd/{folder}').rstrip('/')}/{name}")

    def _resolve(self, start: int, path: str, flags: int, limits: int) -> int:
        how = struct.pack("=QQQ", os.O_PATH | os.O_CLOEXEC | flags, 0, limits)
        arguments = number_of("openat2"), start, os.fsencode(path), how, len(how)
        # A rename anywhere on the machine can upset the way through "..".
        for _ in range(_RETRIES):
            with suppress(BlockingIOError):
                return self._keep(syscall(*arguments))
        raise _UnusualError

    def _keep(self, descriptor: int) -> int:
        self._opened.callback(os.close, descriptor)
        return descriptor

    @contextmanager
    def _umask(self) -> Iterator[None]:
        status = _read(f"/proc/{self._call.thread}/status", 0, 256)
        own = os.umask(int(status.partition(b"\nUmask:")[2][:5] or b"77", 8))
        try:
            yield
        finally:
            os.umask(own)


def _exists(place: _Place) -> bool:
    return os.access(place.name, os.F_OK, dir_fd=place.folder, follow_symlinks=False)


def _tree(parent: int, name: str, mode: int, depth: int = 0) -> Iterator[tuple[str, int]]:
    """The mode of this name, and of all below it that can be listed, by what each adds to its path."""
    yield "", mode
    if stat.S_ISDIR(mode) and depth < _MAX_DEPTH:
        with suppress(OSError), ExitStack() as stack:
            stack.callback(os.close, folder := os.open(name, FOLDER, dir_fd=parent))
            for each in os.listdir(folder):  # noqa: PTH208
                for inner, kind in _tree(folder, each, os.lstat(each, dir_fd=folder).st_mode, depth + 1):
                    yield f"/{each}{inner}", kind


def _text(call: Call, address: int) -> str:
    text, end, _ = _read(f"/proc/{call.thread}/mem", address, _MAX_PATH).partition(b"\0")
    if not end:
        raise _UnusualError
    call.confirm()
    return os.fsdecode(text)


def _read(path: str, at: int, size: int) -> bytes:
    with _or_unusual(), open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return os.pread(file.fileno(), size, at)


def _link(path: str) -> str:
    with _or_unusual():
        return os.readlink(path)  # noqa: PTH115


@contextmanager
def _or_unusual(*but: type[OSError]) -> Iterator[None]:
    try:
        yield
    except but:
        raise
    except (OSError, OverflowError) as error:
        raise _UnusualError from error


def _error(code: int) -> OSError:
    return OSError(code, os.strerror(code))
