"""Holding each system call by which a command can make a name, until a thread of the worker answers it."""

import ctypes
import errno
import fcntl
import os
import platform
import struct
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypeVar

T = TypeVar("T")
# A system call's number on x86-64 and on ARM64.
_NUMBERS = {
    "open": (2, None),
    "creat": (85, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "mkdir": (83, None),
    "mkdirat": (258, 34),
    "mknod": (133, None),
    "mknodat": (259, 33),
    "symlink": (88, None),
    "symlinkat": (266, 36),
    "link": (86, None),
    "linkat": (265, 37),
    "rename": (82, None),
    "renameat": (264, 38),
    "renameat2": (316, 276),
    "io_uring_setup": (425, 425),
}
# Each machine's column there, its audit code and its number for seccomp.
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_COLUMN, _AUDIT, _SECCOMP = _MACHINES.get(platform.machine(), (0, 0, -1))
_NAMES = {number: name for name, numbers in _NUMBERS.items() if (number := numbers[_COLUMN])}
_RECEIVE, _SEND, _IS_VALID, _ADD_FILE, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082102, 0x40182103, 0x40082104
_SET_NO_NEW_PRIVS, _CLONE_FS, _CAPABILITIES_V3 = 38, 0x200, 0x20080522
# SPEC_ALLOW, NEW_LISTENER, and WAIT_KILLABLE_RECV (Linux 5.19), without which a signal can repeat a call.
_FLAGS = 4 | 8 | 32
_SWITCH_SECONDS, _HURRY_SECONDS = 1e-5, 0.2
_hurrying = threading.Lock()
_libc = ctypes.CDLL(None, use_errno=True)


def syscall(*arguments: int | bytes) -> int:
    result: int = _libc.syscall(*(ctypes.c_long(it) if isinstance(it, int) else it for it in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result


def number_of(name: str) -> int:
    return _NUMBERS[name][_COLUMN] or -1


def give_up_privileges() -> None:
    """No program that the calling thread starts can gain any. A thread must say so to confine itself."""
    _libc.prctl(*map(ctypes.c_ulong, (_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))


class Call(NamedTuple):
    """A system call that waits for its answer. `name` is empty for any call of a 32-bit program."""

    listener: int
    id: int
    thread: int
    name: str
    arguments: list[int]

    def confirm(self) -> None:
        """Raise unless it still waits, which shows that `thread` has not become another's number."""
        fcntl.ioctl(self.listener, _IS_VALID, struct.pack("=Q", self.id))

    def finish(self, result: int = 0, *, error: int = 0) -> None:
        fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.id, result, -error, 0))

    def give(self, file: int, flags: int) -> int:
        """Open `file` in the caller too, and say under which number."""
        request = bytearray(struct.pack("=QIIII", self.id, 0, file, 0, flags & os.O_CLOEXEC))
        return int(fcntl.ioctl(self.listener, _ADD_FILE, request))

    def proceed(self) -> None:
        """Leave it to the kernel, which reads its paths afresh. They may have changed since."""
        fcntl.ioctl(self.listener, _SEND, struct.pack("=QqiI", self.id, 0, 0, 1))


def supervised(
    stack: ExitStack, start: Callable[[], T], answer: Callable[[Call], None], unable: Callable[[], None]
) -> T:
    """Call `start` in a thread that lasts as long as `stack`, and `answer` for the calls of what it starts.

    `answer` runs with no capabilities and with a umask of its own. Where Linux cannot do this, `unable` is
    called before `start`.
    """
    done, ordinary, listening, started = threading.Event(), Future[bool](), Future[int](), Future[T]()

    def serve() -> None:
        empty = struct.pack("=Ii", _CAPABILITIES_V3, 0), bytes(24)
        ordinary.set_result(_AUDIT != 0 and not _libc.unshare(_CLONE_FS) and not _libc.capset(*empty))
        if (listener := listening.result()) >= 0:
            _serve(listener, starter.native_id, answer, done)

    def begin() -> None:
        listener = -1
        with suppress(OSError):
            listener = _listen() if ordinary.result() else -1
        listening.set_result(listener)
        try:
            if listener < 0:
                unable()
            started.set_result(start())
        except Exception as error:
            started.set_exception(error)
        done.wait()
        # Only a call ends the wait for one.
        with suppress(OSError):
            os.mkdir("")  # noqa: PTH102

    starter, server = (
        threading.Thread(target=each, name="outlast-command", daemon=True) for each in (begin, serve)
    )
    for thread in (starter, server):
        thread.start()
        stack.callback(thread.join)
        stack.callback(done.set)
    return started.result()


def _listen() -> int:
    load, equals, has_bits, give = 0x20, 0x15, 0x45, 0x06
    hold, allow, x32 = (give, 0, 0, 0x7FC00000), (give, 0, 0, 0x7FFF0000), 0x40000000
    steps = [(load, 0, 0, 4), (equals, 1, 0, _AUDIT), hold, (load, 0, 0, 0), (has_bits, 0, 1, x32), hold]
    for number, name in _NAMES.items():
        flags = {"open": 1, "openat": 2}.get(name)
        then = [(load, 0, 0, 16 + 8 * flags), (has_bits, 0, 1, os.O_CREAT), hold, allow] if flags else [hold]
        steps += [(equals, 0, len(then), number), *then]
    program = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *step) for step in [*steps, allow]))
    give_up_privileges()
    listener = syscall(_SECCOMP, 1, _FLAGS, struct.pack("HP", len(steps) + 1, ctypes.addressof(program)))
    # From Linux 6.6, the two sides can hand over on one core, which is several times as fast.
    with suppress(OSError):
        fcntl.ioctl(listener, _SET_FLAGS, 1)
    return listener


def _hurry() -> None:
    """Have Python switch threads promptly for a moment.

    An answer gives up the GIL about twenty times, and a busy thread would keep it for 5 ms each time.
    """

    def relax(usual: float) -> None:
        sys.setswitchinterval(usual)
        _hurrying.release()

    if _hurrying.acquire(blocking=False):
        timer = threading.Timer(_HURRY_SECONDS, relax, [sys.getswitchinterval()])
        sys.setswitchinterval(_SWITCH_SECONDS)
        timer.start()


def _serve(listener: int, own: int | None, answer: Callable[[Call], None], done: threading.Event) -> None:
    """Once the listener is closed, for whatever reason, every such call fails."""
    try:
        while not done.is_set():
            try:
                fcntl.ioctl(listener, _RECEIVE, data := bytearray(80))
                _hurry()
                key, thread, _, number, audit, _, *arguments = struct.unpack("=QIIiIQ6Q", data)
                call = Call(listener, key, thread, _NAMES.get(number, "") * (audit == _AUDIT), arguments)
                (Call.proceed if thread == own else answer)(call)
            except OSError as error:
                # The caller has been killed, or a signal has come.
                if error.errno not in (errno.ENOENT, errno.EINTR):
                    raise
    finally:
        os.close(listener)
