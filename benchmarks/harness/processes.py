"""Child processes, and what they use."""

import asyncio
import os
import subprocess
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

# No key, proxy or tracing address of the user's gets through to a child.
_INHERITED = ("PATH", "HOME", "TMPDIR", "LANG")
_START_SECONDS = 120
_SAMPLE_SECONDS = 0.05


class BenchmarkFailed(Exception):
    """A figure could not be measured, or would not mean what it says."""


@dataclass(frozen=True)
class Child:
    process: psutil.Process
    greeting: str

    @property
    def address(self) -> str:
        return self.greeting.split()[-1]


@dataclass
class Usage:
    cpu_seconds: float = 0
    peak_rss: int = 0


@asynccontextmanager
async def child(command: Sequence[str | Path], env: Mapping[str, str], log: Path) -> AsyncIterator[Child]:
    """Run a program for the length of the block, which begins once it prints `Serving ... ADDRESS`."""
    inherited = {name: os.environ[name] for name in _INHERITED if name in os.environ}
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            *command,
            env={**inherited, **env, "PYTHONUNBUFFERED": "1"},
            cwd=log.parent,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        async with asyncio.timeout(_START_SECONDS):
            while not (greeting := _greeting(log)):
                if process.returncode is not None:
                    raise BenchmarkFailed(f"It stopped as it started, with status {process.returncode}.")
                await asyncio.sleep(0.02)
        yield Child(psutil.Process(process.pid), greeting)
    except Exception as error:
        if ending := log.read_text(errors="replace").strip()[-3000:]:
            error.add_note(f"{log.name} ends:\n{ending}")
        raise
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


def _greeting(log: Path) -> str | None:
    whole_lines = log.read_text(errors="replace").split("\n")[:-1]
    return next((line for line in whole_lines if line.startswith("Serving ")), None)


@asynccontextmanager
async def metered(process: psutil.Process) -> AsyncIterator[Usage]:
    """What a process and its present children use during the block. It is complete when the block ends."""
    family, usage = [process, *process.children(recursive=True)], Usage()

    def cpu_seconds() -> float:
        return sum(sum(member.cpu_times()[:2]) for member in family)

    async def sample() -> None:
        while True:
            usage.peak_rss = max(usage.peak_rss, sum(member.memory_info().rss for member in family))
            await asyncio.sleep(_SAMPLE_SECONDS)

    before, sampler = cpu_seconds(), asyncio.create_task(sample())
    try:
        yield usage
        usage.cpu_seconds = cpu_seconds() - before
    finally:
        sampler.cancel()
