"""Keeping a command that has the network away from Temporal, where requests are answered."""

import errno
import platform
import struct
import sys
import threading
from contextlib import suppress
from functools import cache, lru_cache
from io import FileIO

from outlast.toolkit._jobs.seccomp import give_up_privileges, syscall

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_NET_PORT, _CONNECT_TCP, _SCOPE_ABSTRACT_SOCKETS = 2, 2, 1
# The audit code of each machine, and its numbers for socket, sendto, sendmsg and sendmmsg.
_MACHINES = {"x86_64": (0xC000003E, 41, 44, 46, 307), "aarch64": (0xC00000B7, 198, 206, 211, 269)}
_building = threading.Lock()


def can_block_ports() -> bool:
    return platform.machine() in _MACHINES and _landlock_version() >= 4


def block_ports(ports: frozenset[int]) -> None:
    """Keep the calling thread, for good, and the processes that it starts from connecting to `ports`."""
    with _building:
        ruleset = _ruleset(ports)
    give_up_privileges()
    syscall(_RESTRICT_SELF, ruleset.fileno(), 0)


def plain_tcp_filter() -> bytes:
    """A seccomp program that refuses the ways to open a TCP connection that Landlock does not see.

    They are Multipath TCP, SMC, TCP Fast Open and io_uring.
    """
    machine, socket, sendto, sendmsg, sendmmsg = _MACHINES[platform.machine()]
    load, equals, has_bits, give = 0x20, 0x15, 0x45, 0x06
    io_uring_setup, x32, fast_open, smc_family, smc, multipath = 425, 0x40000000, 0x20000000, 43, 256, 262

    def refuse(code: int) -> tuple[int, int, int, int]:
        return (give, 0, 0, 0x50000 | code)

    program = [(load, 0, 0, 4), (equals, 1, 0, machine), refuse(errno.ENOSYS), (load, 0, 0, 0)]
    program += [(has_bits, 1, 0, x32), (equals, 0, 1, io_uring_setup), refuse(errno.ENOSYS)]
    for call, argument, test, value, code in (
        (socket, 0, equals, smc_family, errno.EAFNOSUPPORT),
        (socket, 2, equals, smc, errno.EPROTONOSUPPORT),
        (socket, 2, equals, multipath, errno.EPROTONOSUPPORT),
        (sendto, 3, has_bits, fast_open, errno.EOPNOTSUPP),
        (sendmsg, 2, has_bits, fast_open, errno.EOPNOTSUPP),
        (sendmmsg, 3, has_bits, fast_open, errno.EOPNOTSUPP),
    ):
        program += [(load, 0, 0, 0), (equals, 0, 3, call)]
        program += [(load, 0, 0, 16 + 8 * argument), (test, 0, 1, value), refuse(code)]
    return b"".join(struct.pack("=HBBI", *step) for step in [*program, (give, 0, 0, 0x7FFF0000)])


@cache
def _landlock_version() -> int:
    with suppress(OSError):
        return syscall(_CREATE_RULESET, 0, 0, 1) if sys.platform == "linux" else 0
    return 0


@lru_cache(maxsize=4)
def _ruleset(blocked: frozenset[int]) -> FileIO:
    """Landlock can only allow, so this takes a rule for each other port, and is worth keeping."""
    scoped = _SCOPE_ABSTRACT_SOCKETS if _landlock_version() >= 6 else 0
    handled = struct.pack("=QQQ", 0, _CONNECT_TCP, scoped)
    ruleset = FileIO(syscall(_CREATE_RULESET, handled, len(handled), 0))
    for port in range(65536):
        if port not in blocked:
            syscall(_ADD_RULE, ruleset.fileno(), _RULE_NET_PORT, struct.pack("=QQ", _CONNECT_TCP, port), 0)
    return ruleset
