"""A tuned server, a store, a model and workers that nothing else has used."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness.processes import BenchmarkFailed, Child, child
from temporalio.client import Client

from outlast import Run, Runs
from outlast.embedded import DevServer

from .model import Model, Script, reading, serve_model

AGENTS = Path(__file__).with_name("agents.py")
_OUTLAST = Path(sys.executable).with_name("outlast")


@dataclass(frozen=True)
class Sizes:
    streams: int
    waiting: int
    turns: int
    repeats: int
    features: float


@dataclass(frozen=True)
class Shell:
    """Runs `outlast` in a scratch folder, against the scripted model."""

    home: Path
    model: Model
    env: Mapping[str, str]

    @asynccontextmanager
    async def spawn(self, *arguments: str, **env: str) -> AsyncIterator[asyncio.subprocess.Process]:
        process = await asyncio.create_subprocess_exec(
            _OUTLAST,
            *arguments,
            env={**self.env, **env},
            cwd=self.home,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def outlast(self, *arguments: str, **env: str) -> None:
        async with self.spawn(*arguments, **env) as process:
            output, _ = await process.communicate()
        if process.returncode:
            raise BenchmarkFailed(f"`outlast {arguments[0]}` failed:\n{output.decode()[-2000:]}")


@dataclass(frozen=True)
class Rig(Shell):
    runs: Runs

    def worker(self, name: str = "worker", **env: str) -> AbstractAsyncContextManager[Child]:
        return child([_OUTLAST, "worker", AGENTS], {**self.env, **env}, self.home / f"{name}.log")

    @asynccontextmanager
    async def warm_worker(self, **env: str) -> AsyncIterator[Child]:
        async with self.worker(**env) as worker:
            await self.play(self.model.script(*reading(2)))
            yield worker

    async def start(self, script: Script, agent: str = "plain") -> Run:
        return await self.runs.start(agent, script.task)

    async def play(self, script: Script, agent: str = "plain") -> Run:
        return await finish(await self.start(script, agent))


@asynccontextmanager
async def fresh_shell() -> AsyncIterator[Shell]:
    with tempfile.TemporaryDirectory(prefix="outlast-bench-") as home:
        async with serve_model() as model:
            env = {
                "PATH": os.environ["PATH"],
                "HOME": str(Path.home()),
                "OPENAI_BASE_URL": model.address,
                "OPENAI_API_KEY": "sk-benchmark",
                "OUTLAST_HOME": f"{home}/data",
            }
            yield Shell(Path(home), model, env)


@asynccontextmanager
async def fresh_rig(*, tuned: bool = True) -> AsyncIterator[Rig]:
    async with AsyncExitStack() as stack:
        shell = await stack.enter_async_context(fresh_shell())
        server, store = DevServer(shell.home / "temporal", tuned=tuned), f"sqlite:///{shell.home}/store.db"
        stack.callback(server.kill)
        address = server.start().address
        runs = Runs(await Client.connect(address), store=store)
        stack.callback(runs.store.close)
        await runs.store.ready()
        yield Rig(
            shell.home, shell.model, {**shell.env, "TEMPORAL_ADDRESS": address, "OUTLAST_STORE": store}, runs
        )


async def finish(run: Run) -> Run:
    if not (result := await run.result()).ok:
        raise BenchmarkFailed(f"A run ended badly: {result.outcome!r}")
    return run


async def until(condition: Callable[[], object]) -> None:
    while not condition():  # noqa: ASYNC110
        await asyncio.sleep(0.02)


async def timed(work: Awaitable[object]) -> float:
    start = time.perf_counter()
    await work
    return time.perf_counter() - start
