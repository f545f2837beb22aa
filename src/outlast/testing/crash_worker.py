"""The worker process of a crash test. It wraps the tools and models, so the runtime needs no hooks."""

import asyncio
import os
import pickle
import signal
import sys
import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

from temporalio.client import Client
from temporalio.worker import Worker

from outlast.agent import Agent
from outlast.core.context.messages import Prompt, Reply
from outlast.core.spending.usage import Usage
from outlast.models.protocol import Model, Stream
from outlast.plugin import OutlastPlugin
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import Tool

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


class _Trap:
    def __init__(self, orders: WorkerSpec) -> None:
        self._moments, self._crashes = Moments(orders.moments), orders.crashes

    def reach(self, moment: Moment, tool: str = "") -> None:
        watched = any((each.moment, each.tool) == (moment, tool) for each in self._crashes)
        if watched and self._moments.add(moment, tool) in self._crashes:
            _die()


class _TrappedStream:
    def __init__(self, stream: Stream, trap: _Trap) -> None:
        self._stream, self._trap, self._reached = stream, trap, False

    def begin(self) -> None:
        self._stream.begin()

    def text(self, delta: str) -> None:
        self._stream.text(delta)
        self.reach()

    def usage(self, so_far: Usage) -> None:
        self._stream.usage(so_far)

    def reach(self) -> None:
        if not self._reached:
            self._reached = True
            self._trap.reach("during_model_call")


class _TrappedModel:
    def __init__(self, model: Model, trap: _Trap) -> None:
        self._model, self._trap = model, trap

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        trapped = _TrappedStream(stream, self._trap)
        try:
            return await self._model.complete(prompt, trapped)
        finally:
            trapped.reach()


def family(agents: Iterable[Agent]) -> set[Agent]:
    """The agents, and their sub-agents at every depth."""
    return {
        member
        for agent in agents
        for member in (agent, *family(each for each in agent.subagents if isinstance(each, Agent)))
    }


async def _serve(orders: WorkerSpec) -> None:
    trap, run = _Trap(orders), Tool.run
    agents = [each.load() for each in orders.agents]
    for agent in family(agents):
        vars(agent)["models"] = tuple(_TrappedModel(model, trap) for model in agent.models)

    async def trapped(tool: Tool[..., Any], ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        trap.reach("before_tool", tool.name)
        try:
            return await run(tool, ctx, arguments)
        finally:
            trap.reach("after_tool", tool.name)

    deps = orders.deps and orders.deps.load()
    worker = Worker(
        await Client.connect(orders.address),
        task_queue=orders.task_queue,
        workflows=[each.load() for each in orders.workflows],
        activities=[each.load() for each in orders.activities],
        activity_executor=ThreadPoolExecutor(THREADS),
        plugins=[
            OutlastPlugin(*agents, store=orders.store, deps=deps, rollover_events=orders.rollover_events)
        ],
    )
    # Wrapping the class also covers the tools that a toolset lists later.
    with mock.patch.object(Tool, "run", trapped):
        await worker.run()


def _die() -> None:
    os.kill(os.getpid(), signal.SIGKILL)


def _die_with_the_test() -> None:
    while os.read(sys.stdin.fileno(), 1):
        pass
    _die()


def main() -> None:
    sys.path[:], orders = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_die_with_the_test, daemon=True).start()
    asyncio.run(_serve(orders))
