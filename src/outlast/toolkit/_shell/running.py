"""Running a command line to its end, and leaving nothing of it behind."""

import asyncio
import os
import selectors
import shutil
import signal
import subprocess
import tempfile
import threading
import time
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from datetime import timedelta

import psutil

from outlast.base.errors import ToolError
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace

from .judging import check_command
from .network import block_ports, can_block_ports, plain_tcp_filter, temporal_ports
from .protection import protect
from .sandbox import ISOLATION, Sandbox, find_bubblewrap

MAX_OUTPUT = 1_000_000
_POLL_SECONDS = 0.02
_DRAIN_SECONDS = 1


@dataclass(frozen=True, slots=True)
class Completed:
    """`exit_code` is None when the command timed out, and 128 + N when signal N ended it.

    `undone` is true when it wrote where it may not, and that was undone. The output then says where.
    """

    exit_code: int | None
    output: str
    timed_out: bool
    undone: bool = False


async def run_command(
    ctx: ToolContext, command: str, sandbox: Sandbox, timeout: timedelta | float, read_only: bool = False
) -> Completed:
    """Run a line of bash in the workspace. This does not judge it: `command_intent` is for that.

    Where there is no working sandbox, it runs without one.
    """
    check_command(command)
    seconds = timeout.total_seconds() if isinstance(timeout, timedelta) else timeout
    stop, result = threading.Event(), Future[Completed]()

    def work() -> None:
        try:
            result.set_result(_run(ctx, command, sandbox, seconds, stop, read_only))
        except Exception as error:
            result.set_exception(error)

    # The thread is the command's own: Landlock binds it for good, and bubblewrap dies when it ends.
    threading.Thread(target=work, name="outlast-command", daemon=True).start()
    finished = asyncio.wrap_future(result)
    try:
        return await asyncio.shield(finished)
    except asyncio.CancelledError:
        stop.set()
        await asyncio.wait([finished])
        raise


def _run(
    ctx: ToolContext, command: str, sandbox: Sandbox, seconds: float, stop: threading.Event, read_only: bool
) -> Completed:
    deadline, output = time.monotonic() + seconds, _Output()
    with protect(ctx, sandbox, command, read_only) as protection, ExitStack() as stack:
        try:
            process = stack.enter_context(_start(ctx, command, sandbox, protection.mounts, stack))
        except OSError as error:
            raise ToolError(f"The command could not be started: {error}") from error
        assert process.stdout
        pipe, ready = process.stdout.fileno(), stack.enter_context(selectors.DefaultSelector())
        ready.register(pipe, selectors.EVENT_READ)
        try:
            while process.poll() is None and not stop.is_set() and time.monotonic() < deadline:
                if ready.select(_POLL_SECONDS) and not output.read(pipe):
                    with suppress(subprocess.TimeoutExpired):
                        process.wait(_POLL_SECONDS)
            code = process.poll()
        finally:
            _kill(process)
        deadline = time.monotonic() + _DRAIN_SECONDS
        while (left := deadline - time.monotonic()) > 0 and ready.select(left) and output.read(pipe):
            pass
    return Completed(
        128 - code if code and code < 0 else code,
        protection.explain(output.text()),
        timed_out=code is None,
        undone=bool(protection.undone),
    )


def _start(
    ctx: ToolContext, command: str, sandbox: Sandbox, mounts: list[str], stack: ExitStack
) -> subprocess.Popen[bytes]:
    root = Workspace(ctx).root
    bash = shutil.which("bash", path=os.defpath) or shutil.which("bash")
    if bash is None:
        raise ToolError("The shell needs bash, and this worker has none. Install it.")
    arguments, descriptors = [bash, "--noprofile", "--norc", "-c", "--", command], []
    if not sandbox.isolated and (bubblewrap := find_bubblewrap().program):
        scratch, options = "/tmp", [*ISOLATION, *mounts]
        if sandbox.network:
            options.append("--share-net")
        if sandbox.network and can_block_ports():
            rules = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            os.pwrite(rules.fileno(), plain_tcp_filter(), 0)
            descriptors.append(rules.fileno())
            options += ["--seccomp", str(rules.fileno())]
            block_ports(temporal_ports(ctx.temporal_address))
        arguments = [bubblewrap, *options, *arguments]
    else:
        scratch = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="outlast-", ignore_cleanup_errors=True)
        )
    return subprocess.Popen(
        arguments,
        cwd=root,
        env=sandbox.environment(root, scratch),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        pass_fds=descriptors,
        start_new_session=True,
    )


def _kill(process: subprocess.Popen[bytes]) -> None:
    """In a sandbox the group holds process 1, whose end is that of all. Outside, children can leave it."""
    children: list[psutil.Process] = []
    if process.returncode is None:
        with suppress(psutil.Error):
            children = psutil.Process(process.pid).children(recursive=True)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL)
    for child in children:
        with suppress(psutil.Error):
            child.kill()


@dataclass(slots=True)
class _Output:
    """The two ends of a stream."""

    head: bytearray = field(default_factory=bytearray)
    tail: bytearray = field(default_factory=bytearray)
    size: int = 0

    def read(self, pipe: int) -> bool:
        data, room = os.read(pipe, 65536), MAX_OUTPUT // 2 - len(self.head)
        self.size += len(data)
        self.head += data[:room]
        self.tail += data[room:]
        del self.tail[: -MAX_OUTPUT // 2]
        return bool(data)

    def text(self) -> str:
        omitted = self.size - len(self.head) - len(self.tail)
        gap = f"\n[… {omitted:,} bytes left out …]\n" if omitted else ""
        return (self.head + gap.encode() + self.tail).decode(errors="replace")
