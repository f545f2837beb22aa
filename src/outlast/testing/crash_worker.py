"""The worker process of a crash test. Its middleware kills it at the chosen moments."""

import asyncio
import os
import pickle
import signal
import sys
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from outlast.agent import Agent
from outlast.core.context.messages import Reply
from outlast.core.spending.usage import Usage
from outlast.middleware import Middleware, ModelInvocation, Next, ToolInvocation
from outlast.models.protocol import Stream
from outlast.plugin import OutlastPlugin

from .crashes import Crash, Moment
from .references import Reference

# For the user's sync activities. Temporal warns of a pool with fewer threads than the worker has slots.
THREADS = 1000


@dataclass(frozen=True, kw_only=True)
class WorkerSpec:
    """What the test tells each of its workers. `moments` is the file in which they keep count."""

    address: str
    store: str
    task_queue: str
    rollover_events: int
    agents: tuple[Reference, ...]
    workflows: tuple[Reference, ...]
    activities: tuple[Reference, ...]
    deps: Reference | None
    crashes: tuple[Crash, ...]
    moments: Path


class Moments:
    """The moments that the test's workers have come to, in a file that outlives them."""

    def __init__(self, file: Path) -> None:
        self._file = file

    def add(self, moment: Moment, tool: str = "") -> Crash:
        with self._file.open("a") as file:
            file.write(f"{moment} {tool}\n")
        return [each for each in self.passed() if (each.moment, each.tool) == (moment, tool)][-1]

    def passed(self) -> Iterator[Crash]:
        counts: Counter[str] = Counter()
        for line in self._file.read_text().splitlines():
            counts[line] += 1
            parts: list[Any] = line.split(" ")
            yield Crash(parts[0], counts[line], parts[1])


class _CrashPoints(Middleware):
    def __init__(self, spec: WorkerSpec) -> None:
        self._moments, self._crashes = Moments(spec.moments), spec.crashes

    def reach(self, moment: Moment, tool: str = "") -> None:
        watched = any((each.moment, each.tool) == (moment, tool) for each in self._crashes)
        if watched and self._moments.add(moment, tool) in self._crashes:
            _die()

    async def call_tool(self, call: ToolInvocation, proceed: Next[ToolInvocation, object]) -> object:
        self.reach("before_tool", call.tool.name)
        try:
            return await proceed(call)
        finally:
            self.reach("after_tool", call.tool.name)

    async def call_model(self, call: ModelInvocation, proceed: Next[ModelInvocation, Reply]) -> Reply:
        once = cache(lambda: self.reach("during_model_call"))
        try:
            return await proceed(replace(call, stream=_Watched(call.stream, once)))
        finally:
            once()


class _Watched:
    def __init__(self, stream: Stream, on_text: Callable[[], None]) -> None:
        self._stream, self._on_text = stream, on_text

    def begin(self) -> None:
        self._stream.begin()

    def text(self, delta: str) -> None:
        self._stream.text(delta)
        self._on_text()

    def usage(self, so_far: Usage) -> None:
        self._stream.usage(so_far)


def family(agents: Iterable[Agent]) -> set[Agent]:
    """The agents, and their sub-agents at every depth."""
    return {
        member
        for agent in agents
        for member in (agent, *family(each for each in agent.subagents if isinstance(each, Agent)))
    }


async def _serve(spec: WorkerSpec) -> None:
    agents = [each.load() for each in spec.agents]
    deps = spec.deps and spec.deps.load()
    worker = Worker(
        await Client.connect(spec.address),
        task_queue=spec.task_queue,
        workflows=[each.load() for each in spec.workflows],
        activities=[each.load() for each in spec.activities],
        activity_executor=ThreadPoolExecutor(THREADS),
        plugins=[
            OutlastPlugin(
                *agents,
                store=spec.store,
                deps=deps,
                rollover_events=spec.rollover_events,
                middleware=[_CrashPoints(spec)],
                local_tools=False,
            )
        ],
    )
    await worker.run()


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _die_with_the_test() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    _die()


def main() -> None:
    sys.path[:], spec = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_the_test, daemon=True).start()
    asyncio.run(_serve(spec))
