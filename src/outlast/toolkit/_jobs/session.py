"""What lasts between the commands of one run on one worker: /tmp, a loopback and background jobs."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from outlast.base.text import clip
from outlast.core.context.sandbox import SandboxState

from .folders import join_background
from .job import Job
from .loopback import Loopback
from .usage import Usage

MAX_JOBS = 16
_IDLE_SECONDS = 60


class Session:
    """`expected` is the sandbox as the model last knew it. The model is told of what this one lacks.

    Attributes:
        jobs: The background jobs by number, with the latest of those that have ended.
        mount_points: The names in /tmp on which every running command has something mounted.
    """

    def __init__(self, folder: Path, cache: Path, expected: SandboxState) -> None:
        self.folder, self.tmp, self.cache = folder, folder / "tmp", cache
        self.jobs: dict[int, Job] = {}
        self.mount_points: set[str] = set()
        self._id, self._tmp_id = secrets.token_hex(8), (folder / "id").read_text()
        self._before, self._last_job = expected.session, expected.last_job
        self._started: list[Job] = []
        self._told: set[int] = set()
        self._used = time.monotonic()
        self._loopbacks: dict[tuple[str, ...], Loopback] = {}
        self._opening = asyncio.Lock()
        gone = ["the files that were in /tmp"] * (expected.tmp not in ("", self._tmp_id))
        gone += [f"job {number} ({command})" for number, command in expected.jobs.items()]
        told = f"The sandbox has been restarted since your last command. These are gone: {'; '.join(gone)}."
        self._notes = [told] * bool(gone)

    def continues(self, expected: SandboxState) -> bool:
        """False when another worker has had the run in the meantime."""
        return expected.session in (self._id, self._before) and self.folder.exists()

    def state(self) -> SandboxState:
        jobs = {
            number: clip(job.command, 80) for number, job in self.jobs.items() if number not in self._told
        }
        return SandboxState(session=self._id, tmp=self._tmp_id, jobs=jobs, last_job=self._last_job)

    def running(self) -> list[Job]:
        return [job for job in self._started if not job.ended.done()]

    def add(self, job: Job) -> None:
        self._started, self._used = [*self.running(), job], time.monotonic()

    def number(self, job: Job) -> int:
        """Give a job that has gone into the background its number."""
        self._last_job += 1
        self.jobs[self._last_job] = job
        for old in sorted(self._told)[:-MAX_JOBS]:
            self._told.remove(old)
            del self.jobs[old]
        return self._last_job

    def adopt(self, job: Job, stack: ExitStack) -> Callable[[], str]:
        summons = join_background(self.folder, stack)
        if sum(other.in_background for other in self.running()) >= MAX_JOBS:
            return lambda: f"because a run may have at most {MAX_JOBS} background jobs"
        return summons

    def others(self, job: Job) -> list[Usage]:
        return [other.usage for other in self.running() if other is not job]

    async def loopback(self, bubblewrap: str, hosts: Sequence[str], temporal_address: str | None) -> Loopback:
        """Shells with different lists of hosts have different networks."""
        async with self._opening:
            self._used = time.monotonic()
            if (key := tuple(hosts)) not in self._loopbacks:
                self._loopbacks[key] = await Loopback(hosts, temporal_address).open(bubblewrap)
            return self._loopbacks[key]

    def news(self, reported: int | None = None) -> list[str]:
        """What the model has not been told yet. It is being told how job `reported` has ended."""
        notes, self._notes = self._notes, []
        for number, job in self.jobs.items():
            if job.ended.done() and number not in self._told:
                self._told.add(number)
                notes += [f"Job {number} ({clip(job.command, 80)}) {standing(job)}."] * (number != reported)
            while job.notes:
                notes.append(f"Job {number}: {job.notes.pop(0)}")
        for loopback in self._loopbacks.values():
            notes += loopback.proxy.refusals
            loopback.proxy.refusals = []
        return notes

    async def rest(self) -> None:
        """A network with no process in it holds nothing, so an idle run keeps only its files."""
        if self.running():
            self._used = time.monotonic()
        elif time.monotonic() - self._used > _IDLE_SECONDS:
            await self._close_loopbacks()

    async def aclose(self) -> None:
        await asyncio.gather(*(job.stop("because its sandbox has ended") for job in self.running()))
        await self._close_loopbacks()

    async def _close_loopbacks(self) -> None:
        loopbacks, self._loopbacks = self._loopbacks, {}
        for loopback in loopbacks.values():
            await loopback.aclose()


def standing(job: Job) -> str:
    """How a background job is doing, to follow its name."""
    if not job.ended.done():
        return f"has been running for {time.monotonic() - job.started:,.0f} s"
    if job.error:
        return f"was stopped by an error: {job.error}"
    if job.stopped:
        return f"was stopped {job.stopped}"
    return f"has ended with exit code {job.exit_code}" if job.background else "has ended"
