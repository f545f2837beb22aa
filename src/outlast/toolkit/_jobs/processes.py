"""The processes of one command line, in bubblewrap or with no sandbox."""

import json
import os
import platform
import re
import signal
import socket
import subprocess
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import psutil

from .creating import FIRST_WRITE, Creator, Judge
from .seccomp import supervised
from .usage import Usage, measure, members

# The line's parent. On its input, which is a socket, it says that it has begun and then gives the exit code.
# It stays for the sake of background processes, until it is killed or the worker's end of the socket closes.
_PARENT = 'exec 2>/dev/null; {prepare}\necho >&0; "$@" </dev/null 2>&1; echo $? >&0; read'
# In a sandbox the parent is process 1, whose end is that of all. Outside, the worker's death needs a watcher.
_WATCHER = "{ read; kill -KILL 0; } <&0 >&- &"
_PARENT_AND_WATCHER = 2
_KILL_SECONDS = 10


@dataclass(frozen=True, slots=True)
class Confinement:
    """How to start bubblewrap.

    Attributes:
        program: The words up to and including bubblewrap's own path.
        descriptors: The open files that those words and `options` name.
        tmpfs: The folders whose files take memory.
        judge: Says what it may make, unless it can make nothing in the workspace.
    """

    program: Sequence[str]
    options: Sequence[str]
    descriptors: Sequence[int]
    tmpfs: Sequence[str]
    limit: Usage
    judge: Judge | None


class Processes:
    """They are started at once, and killed when `stack` closes. The thread must outlive them."""

    def __init__(
        self,
        stack: ExitStack,
        bash: str,
        command: str,
        cwd: str,
        env: dict[str, str],
        box: Confinement | None,
    ) -> None:
        self.box, self._first = box, None
        self.control, theirs = socket.socketpair()
        stack.enter_context(self.control)
        shell = [bash, "--noprofile", "--norc", "-c", "--"]
        parent = _PARENT.format(prepare=_preparation(box) if box else _WATCHER)
        arguments = [*shell, parent, "outlast", *shell, command]
        reading, writing = os.pipe()
        with theirs, open(reading, "rb") as info:  # noqa: PTH123
            with open(writing, "wb"):  # noqa: PTH123
                if box:
                    arguments[:0] = [*box.program, *box.options, "--as-pid-1", "--info-fd", str(writing)]
                start = partial(
                    subprocess.Popen,
                    arguments,
                    cwd=cwd,
                    env=env,
                    stdin=theirs.fileno(),
                    stdout=subprocess.PIPE,
                    stderr=subprocess.STDOUT,
                    pass_fds=[*box.descriptors, writing] if box else [],
                    start_new_session=True,
                )
                if box and box.judge:
                    self._process = supervised(stack, start, Creator(stack, box.judge), box.judge.lose_sight)
                else:
                    self._process = start()
            stack.enter_context(self._process)
            stack.callback(self.kill)
            with suppress(ValueError, psutil.Error):
                self._first = psutil.Process(json.load(info)["child-pid"])
        assert self._process.stdout
        self.output = self._process.stdout.fileno()

    @property
    def _root(self) -> Path:
        return Path(f"/proc/{self._first.pid if self._first else 0}/root")

    def any_left(self) -> bool:
        """Whether the line, which has ended, left a process running."""
        return bool(members(self._root)) if self.box else len(self._in_session()) > _PARENT_AND_WATCHER

    def usage(self, room: Usage) -> Usage:
        return measure(self._root, self.box.tmpfs, room) if self.box else Usage()

    def exit_code(self) -> int:
        """That of the line's parent, for when it has died without giving the line's."""
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(_KILL_SECONDS)
        self.kill()
        code = self._process.wait()
        return 128 - code if code < 0 else code

    def kill(self) -> None:
        strays: list[psutil.Process] = []
        if self._first:
            # Bubblewrap exits only when every process in the sandbox has gone.
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                self._first.kill()
                self._process.wait(_KILL_SECONDS)
        elif self._process.returncode is None:
            with suppress(psutil.Error):
                strays = psutil.Process(self._process.pid).children(recursive=True) + self._in_session()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        for stray in strays:
            with suppress(psutil.Error):
                stray.kill()

    def _in_session(self) -> list[psutil.Process]:
        found = []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if os.getsid(pid) == self._process.pid:
                    found.append(psutil.Process(pid))
        return [process for process in found if _is_alive(process)]


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _preparation(box: Confinement) -> str:
    """The kernel's own limits, for a command that grows faster than it is measured."""
    steps = [f"exec {descriptor}<&-" for descriptor in box.descriptors]
    # A core dump is a file that no call of the command makes.
    steps += [f"echo 1000 >{FIRST_WRITE}", "ulimit -c 0"]
    # An older kernel counts all of the user's processes on the machine.
    if [int(part) for part in re.findall(r"\d+", platform.release())[:2]] >= [5, 14]:
        steps.append(f"ulimit -u {2 * box.limit.processes + 16}")
    return "; ".join(steps)
