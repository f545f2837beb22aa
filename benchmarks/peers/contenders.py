"""How each contender's worker is started, and how a client gives it a run."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Literal

from benchmarks.harness.processes import BenchmarkFailed, Child
from temporalio.client import Client

from outlast import Runs
from outlast.core.protocol.outcomes import Done

from .environments import pins, python_of
from .figures import Server
from .workers.reading import QUEUE

_WORKERS = Path(__file__).parent / "workers"

# Takes a run's id and its task, and gives the answer.
Ask = Callable[[str, str], Awaitable[str]]


@dataclass(frozen=True)
class Contender:
    name: str
    title: str
    kind: Literal["outlast", "temporal", "alone", "bare"]
    program: str
    env: Mapping[str, str] = field(default_factory=dict)
    # The peer that this is another set-up of. It uses that one's environment.
    variant_of: str | None = None

    def command(self) -> list[str | Path]:
        if self.kind == "outlast":
            outlast = Path(sys.executable).with_name("outlast")
            return [outlast, "worker", _WORKERS / self.program, "--task-queue", QUEUE]
        python = sys.executable if self.kind == "bare" else python_of(self.variant_of or self.name)
        return [python, _WORKERS / self.program]

    def server(self, wanted: Server) -> Server:
        return "none" if self.kind == "alone" else wanted

    def versions(self) -> list[str]:
        if self.kind in ("outlast", "bare"):
            return [f"{name}=={version(name)}" for name in ("outlast", "temporalio")]
        return pins(self.variant_of or self.name)

    def client(self, temporal: Client | None, worker: Child, store: Path) -> AbstractAsyncContextManager[Ask]:
        if temporal is None:
            return _by_socket(int(worker.address))
        return _by_runs(temporal, store) if self.kind == "outlast" else _by_workflow(temporal)


CONTENDERS = {
    contender.name: contender
    for contender in (
        Contender("outlast", "Outlast", "outlast", "with_outlast.py"),
        Contender("pydantic-ai", "Pydantic AI on Temporal", "temporal", "with_pydantic_ai.py"),
        Contender(
            "pydantic-ai-shared",
            "Pydantic AI on Temporal, shared agent",
            "temporal",
            "with_pydantic_ai.py",
            {"BENCH_SHARED": "1"},
            variant_of="pydantic-ai",
        ),
        Contender(
            "openai-agents",
            "OpenAI Agents on Temporal",
            "temporal",
            "with_openai_agents.py",
            {"OPENAI_AGENTS_DISABLE_TRACING": "1"},
        ),
        Contender(
            "langgraph", "LangGraph on SQLite", "alone", "with_langgraph.py", {"LANGSMITH_TRACING": "false"}
        ),
        Contender("bare", "Bare loop, local tool", "bare", "bare_loop.py", {"BENCH_TOOL": "local"}),
        Contender(
            "bare-together",
            "Bare loop, scheduled together",
            "bare",
            "bare_loop.py",
            {"BENCH_TOOL": "together"},
        ),
    )
}


@asynccontextmanager
async def _by_runs(temporal: Client, store: Path) -> AsyncIterator[Ask]:
    runs = Runs(temporal, store=f"sqlite:///{store}", task_queue=QUEUE)

    async def ask(run_id: str, task: str) -> str:
        result = await (await runs.start("reader", task, id=run_id)).result()
        if not isinstance(result.outcome, Done):
            raise BenchmarkFailed(f'Run "{run_id}" did not finish: {result.outcome!r}')
        return result.outcome.text

    with closing(runs.store):
        yield ask


@asynccontextmanager
async def _by_workflow(temporal: Client) -> AsyncIterator[Ask]:
    async def ask(run_id: str, task: str) -> str:
        return str(await temporal.execute_workflow("Reader", task, id=run_id, task_queue=QUEUE))

    yield ask


@asynccontextmanager
async def _by_socket(port: int) -> AsyncIterator[Ask]:
    async def ask(run_id: str, task: str) -> str:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        with closing(writer):
            writer.write(f"{run_id} {task}\n".encode())
            return (await reader.read()).decode()

    yield ask
