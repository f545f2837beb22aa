"""Timing one contender, on a server, store and worker that nothing else has used."""

import asyncio
import sqlite3
import sys
import tempfile
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import aiohttp
from benchmarks.harness import model_server
from benchmarks.harness.processes import BenchmarkFailed, Child, child, metered
from temporalio.client import Client

from outlast.embedded import DevServer

from .contenders import Ask, Contender
from .figures import Case, Sample, Server
from .workers.reading import PAGE_BYTES

_WARM_UP = Case(3, 3)
_CASE_SECONDS = 180
_REST_SECONDS = 1


@dataclass(frozen=True)
class Bench:
    contender: Contender
    server: Server
    model: Child
    worker: Child
    temporal: Client | None
    store: Path
    ask: Ask

    async def measure(self, case: Case) -> Sample:
        # The server finishes what the last repeat left it, and its rate limits start afresh.
        await asyncio.sleep(_REST_SECONDS)
        ids, stored = [uuid.uuid4().hex for _ in range(case.runs)], self._store_bytes()
        async with asyncio.timeout(_CASE_SECONDS), metered(self.worker.process) as usage:
            start = time.perf_counter()
            answers = await asyncio.gather(*(self.ask(id, model_server.task(case.turns)) for id in ids))
            seconds = time.perf_counter() - start
        async with aiohttp.request("POST", f"{self.model.address}/tally") as response:
            requests, prompt_bytes = await response.json()
        _check(case, answers, requests, prompt_bytes)
        return Sample(
            contender=self.contender.name,
            server=self.server,
            case=case,
            seconds=seconds,
            cpu_seconds=usage.cpu_seconds,
            peak_rss=usage.peak_rss,
            prompt_bytes=prompt_bytes,
            history_bytes=await _history_bytes(self.temporal, ids[0]) if self.temporal else None,
            store_bytes=self._store_bytes() - stored or None,
        )

    def _store_bytes(self) -> int:
        if not self.store.exists():
            return 0
        with closing(sqlite3.connect(self.store)) as db:
            query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            return int(db.execute(query).fetchone()[0])


@asynccontextmanager
async def warm_bench(contender: Contender, server: Server) -> AsyncIterator[Bench]:
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outlast-bench-")))
        store, temporal = home / "store.db", None
        model = await stack.enter_async_context(
            child([sys.executable, model_server.__file__], {}, home / "model.log")
        )
        env = {
            **contender.env,
            "OPENAI_BASE_URL": f"{model.address}/v1",
            "OPENAI_API_KEY": "sk-benchmark",
            "OUTLAST_HOME": str(home),
            "OUTLAST_STORE": f"sqlite:///{store}",
            "BENCH_STORE": str(store),
        }
        if server != "none":
            dev_server = DevServer(home / "temporal", tuned=server == "tuned")
            stack.callback(dev_server.kill)
            env["TEMPORAL_ADDRESS"] = dev_server.start().address
            temporal = await Client.connect(dev_server.address)
        worker = await stack.enter_async_context(child(contender.command(), env, home / "worker.log"))
        ask = await stack.enter_async_context(contender.client(temporal, worker, store))
        bench = Bench(contender, server, model, worker, temporal, store, ask)
        await bench.measure(_WARM_UP)
        yield bench


def _check(case: Case, answers: list[str], requests: int, prompt_bytes: int) -> None:
    if wrong := [answer for answer in answers if answer != model_server.ANSWER]:
        raise BenchmarkFailed(f"In case {case}, {len(wrong)} runs gave a wrong answer, such as {wrong[0]!r}.")
    if requests != (expected := case.runs * (case.turns + 1)):
        raise BenchmarkFailed(f"In case {case}, the model saw {requests} requests instead of {expected}.")
    if prompt_bytes < case.runs * sum(range(case.turns + 1)) * PAGE_BYTES:
        raise BenchmarkFailed(f"In case {case}, the prompts were too short to hold every earlier result.")


async def _history_bytes(temporal: Client, workflow_id: str) -> int:
    """The server's own count, from the last execution back through each rollover."""
    handle, total = temporal.get_workflow_handle(workflow_id), 0
    await handle.result()
    while True:
        total += (await handle.describe()).raw_info.history_size_bytes
        first = await anext(handle.fetch_history_events(page_size=1))
        if not (earlier := first.workflow_execution_started_event_attributes.continued_execution_run_id):
            return total
        handle = temporal.get_workflow_handle(workflow_id, run_id=earlier)
