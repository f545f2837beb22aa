"""A command line, watched by a thread of its own from its start until its last process has gone."""

import asyncio
import math
import os
import selectors
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from typing import Protocol

from pydantic import ByteSize

from .output import Output
from .processes import Processes
from .usage import Usage

_POLL_SECONDS = 0.02
_MEASURE_SECONDS = 0.1
# A pipeline's helpers, as in `tee >(cat)`, end a moment after their line.
_LINGER_SECONDS = 0.1
_DRAIN_SECONDS = 1
# A patrol takes longer in a larger workspace, and gets at most this share of the time.
_PATROL_SECONDS, _PATROL_SHARE = 2, 0.02


class Keeper(Protocol):
    """What lets a job go on in the background."""

    def adopt(self, job: "Job", stack: ExitStack) -> Callable[[], str]:
        """Gives a function that says why the job must stop, once it must. `stack` closes after the job."""

    def others(self, job: "Job") -> list[Usage]:
        """What the jobs that share its limits use."""


class Job:
    """Without a `keeper`, the end of the line kills all that it started.

    Attributes:
        returned: Done when its caller need wait no longer: it has ended, or it goes on in the background.
        ended: Done when nothing of it is left.
        exit_code: That of its line, once the line has ended by itself.
        stopped: Why it was killed, to follow "it was stopped".
        notes: What the model should hear with its next result.
        undone: Whether any of its writes had to be undone.
        advice_on: Gives notes that explain some of its output.
        patrol: Called now and then while it is in the background.
    """

    def __init__(
        self,
        command: str,
        *,
        seconds: float | None,
        keeper: Keeper | None = None,
        background: bool = False,
    ) -> None:
        self.command, self.output, self.usage = command, Output(), Usage()
        self.returned, self.ended = Future[None](), Future[None]()
        self.exit_code: int | None = None
        self.stopped: str | None = None
        self.error: Exception | None = None
        self.timed_out = self.in_background = False
        self.notes: list[str] = []
        self.undone = False
        self.advice_on: Callable[[str], list[str]] = lambda _: []
        self.patrol: Callable[[], None] = lambda: None
        self._patrol_due = 0.0
        self.started = time.monotonic()
        self._seconds, self.keeper, self.background = seconds, keeper, background
        self._stop: str | None = None

    def start(self, processes: AbstractContextManager[Processes]) -> None:
        def work() -> None:
            try:
                with ExitStack() as kept, processes as running:
                    self._watch(running, kept)
            except Exception as error:
                self.error = error
            self.usage = Usage()
            self.ended.set_result(None)
            if not self.returned.done():
                self.returned.set_result(None)

        # So that a waiter that is cancelled does not cancel them.
        self.returned.set_running_or_notify_cancel()
        self.ended.set_running_or_notify_cancel()
        # The thread is the command's own: Landlock binds it for good, and bubblewrap dies when it ends.
        threading.Thread(target=work, name="outlast-command", daemon=True).start()

    async def stop(self, why: str) -> None:
        self._stop = self._stop or why
        await asyncio.wrap_future(self.ended)

    async def follow(
        self, until: Future[None], show: Callable[[str], None], seconds: float = math.inf
    ) -> None:
        """Wait for `returned` or `ended`, for at most `seconds`, and show the output as it comes."""
        done, end = asyncio.wrap_future(until), time.monotonic() + seconds
        while not done.done() and (left := end - time.monotonic()) > 0:
            await asyncio.wait([done], timeout=min(left, _MEASURE_SECONDS))
            if not done.done() and (text := self.output.follow()):
                show(text)

    def _watch(self, processes: Processes, kept: ExitStack) -> None:
        with selectors.DefaultSelector() as ready:
            ready.register(processes.output, selectors.EVENT_READ)
            ready.register(processes.control, selectors.EVENT_READ)
            self.stopped = self._follow_processes(processes, ready, kept)
            ready.unregister(processes.control)
            processes.kill()
            end = time.monotonic() + _DRAIN_SECONDS
            while ready.get_map() and (left := end - time.monotonic()) > 0 and ready.select(left):
                self._read(processes, ready)

    def _follow_processes(
        self, processes: Processes, ready: selectors.BaseSelector, kept: ExitStack
    ) -> str | None:
        """Return when the job is over, or with the reason why it must be."""
        said, due = b"", 0.0
        summons: Callable[[], str] = str
        deadline = self.started + (self._seconds or math.inf)
        while not self._stop:
            for key, _ in ready.select(_MEASURE_SECONDS if self.in_background else _POLL_SECONDS):
                if key.fd == processes.output:
                    self._read(processes, ready)
                elif not (more := processes.control.recv(16)):
                    self.exit_code = processes.exit_code() if self.exit_code is None else self.exit_code
                    return None
                elif (said := (said + more)[:16]).strip().isdigit() and self.exit_code is None:
                    self.exit_code = int(said)
                    if not self.keeper or not processes.any_left():
                        return None
                    due = time.monotonic() + _LINGER_SECONDS
                    deadline = deadline if self.background else math.inf
                elif said == b"\n":
                    due = time.monotonic() + _MEASURE_SECONDS
            if time.monotonic() > deadline:
                self.timed_out = True
                return f"after {self._seconds:g} s"
            # Until the parent speaks, the sandbox's files are not yet its own.
            if not said or time.monotonic() < due:
                continue
            if self.exit_code is not None and not processes.any_left():
                return None
            if why := summons() or self._excess(processes):
                return why
            due = time.monotonic() + _MEASURE_SECONDS
            if self.keeper and not self.in_background and (self.background or self.exit_code is not None):
                summons, self.in_background = self.keeper.adopt(self, kept), True
                self._patrol()
                self.returned.set_result(None)
            elif self.in_background and time.monotonic() > self._patrol_due:
                self._patrol()
        return self._stop

    def _patrol(self) -> None:
        began = time.monotonic()
        self.patrol()
        self._patrol_due = time.monotonic() + max(_PATROL_SECONDS, (time.monotonic() - began) / _PATROL_SHARE)

    def _read(self, processes: Processes, ready: selectors.BaseSelector) -> None:
        if not (data := os.read(processes.output, 65536)):
            ready.unregister(processes.output)
        self.output.add(data)
        if self.in_background:
            # One that prints without end must not keep the worker busy for days.
            time.sleep(_POLL_SECONDS)

    def _excess(self, processes: Processes) -> str | None:
        """The jobs of a run share its limits, and the one that uses most gives way."""
        if processes.box is None:
            return None
        limit, others = processes.box.limit, self.keeper.others(self) if self.keeper else []
        memory, count = [each.memory for each in others], [each.processes for each in others]
        room = Usage(limit.memory - sum(memory), limit.processes - sum(count))
        self.usage = used = processes.usage(room)
        if used.processes > room.processes and used.processes >= max(count, default=0):
            return f"because the sandbox may have at most {limit.processes:,} processes and threads"
        if used.memory > room.memory and used.memory >= max(memory, default=0):
            return f"because the sandbox may use at most {ByteSize(limit.memory).human_readable()} of memory"
        return None
