"""A worker, a console and the interfaces to them, with a stopwatch."""

import asyncio
import json
import os
import secrets
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Self
from unittest.mock import patch

import httpx
import psutil
from benchmarks.harness.processes import BenchmarkFailed, Child, child

from outlast import Run

from ..model import Script, reading
from ..rig import Rig, Sizes, finish, fresh_rig
from .doors import AGENTS, APPROVERS, CommandLine, Console, Door, Python, Temporal, token_of
from .inputs import source_text

_PAGES = 200

# For 1 and 10 times the usual size, the seconds on the clock and of CPU.
Samples = dict[int, list[tuple[float, float]]]


@dataclass(frozen=True)
class Bench:
    rig: Rig
    sizes: Sizes
    python: Python
    command: CommandLine
    others: tuple[Temporal, Console]
    servers: list[psutil.Process]
    times: int = 1
    samples: dict[str, dict[str, Samples]] = field(default_factory=dict)

    def at(self, times: int) -> Self:
        return replace(self, times=times)

    def sized(self, usual: int, what: str = "") -> tuple[int, str]:
        """The size to use now, and `what` with both sizes in place of its `{}`."""
        usual = max(round(usual * self.sizes.features), 1)
        return usual * self.times, what.format(f"{usual:,} and {usual * 10:,}")

    def doors(self, action: str, repeats: int = 1) -> list[Door]:
        """The interfaces that offer the action."""
        doors = (self.python, *self.others, self.command)
        return [door for door in doors if hasattr(door, action)] * min(repeats, self.sizes.repeats)

    def cpu(self) -> float:
        return sum(os.times()[:4]) + sum(sum(each.cpu_times()[:4]) for each in self.servers)

    def note(self, what: str, door: str, seconds: float, cpu: float) -> None:
        samples = self.samples.setdefault(what, {}).setdefault(door, defaultdict(list))
        samples[self.times].append((seconds, cpu))

    @contextmanager
    def timing(self, what: str, door: Door) -> Iterator[None]:
        cpu, began = self.cpu(), time.perf_counter()
        yield
        self.note(what, door.name, time.perf_counter() - began, self.cpu() - cpu)

    async def play(self, what: str, door: Door, agent: str, script: Script, *files: os.PathLike[str]) -> Run:
        """Time a whole run, which must end well."""
        with self.timing(what, door):
            await door.run(run_id := new_id(), agent, script.task, files)
        return await finish(await self.rig.runs.get(run_id))


def new_id() -> str:
    return f"job-{secrets.token_hex(6)}"


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise BenchmarkFailed(f"{what}: found {found!r:.1000}, and not {wanted!r:.1000}.")


async def expect_calls(what: str, run: Run, count: int) -> None:
    calls = await run.tool_calls()
    expect(what, [call.result for call in calls if call.status != "ok"], [])
    expect(what, len(calls), count)


def worker(rig: Rig, queue: str = "outlast") -> AbstractAsyncContextManager[Child]:
    command = [sys.executable, "-m", "outlast", "worker", AGENTS, f"--task-queue={queue}"]
    return child(command, rig.env, rig.home / f"{queue}.log")


@asynccontextmanager
async def fresh_bench(sizes: Sizes) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        rig = await stack.enter_async_context(fresh_rig())
        # An erase and an undo use the data folder.
        stack.enter_context(patch.dict(os.environ, OUTLAST_HOME=rig.env["OUTLAST_HOME"]))
        (rig.home / "pages.json").write_text(json.dumps([source_text(n) for n in range(_PAGES)]))
        grant = '{0} = {{ role = "approver", roles = ["finance"], secret_env = "{0}" }}\n'
        (rig.home / "tokens.toml").write_text("[tokens]\n" + "".join(map(grant.format, APPROVERS)))
        tokens = {each: token_of(each) for each in APPROVERS}
        console = await stack.enter_async_context(
            rig.spawn("console", "--port=0", "--tokens=tokens.toml", **tokens)
        )
        served = await stack.enter_async_context(worker(rig))
        url = (await asyncio.wait_for(console.stdout.readline(), 120)).decode().split()[-1]
        http = await stack.enter_async_context(httpx.AsyncClient(base_url=url, timeout=None, trust_env=False))
        servers = [served.process, psutil.Process(console.pid)]
        bench = Bench(rig, sizes, Python(rig), CommandLine(rig), (Temporal(rig), Console(http)), servers)
        for door in bench.doors("run"):
            await door.run(new_id(), "plain", rig.model.script(*reading(2)).task)
        yield bench
