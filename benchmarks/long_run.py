"""One long run with 4 KiB results and a 128k window: does a turn cost more as the run grows?

python benchmarks/long_run.py [TURNS]
"""

import asyncio
import os
import sqlite3
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from temporalio.client import Client

from outlast import Runs
from outlast.embedded import DevServer

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import ModelServer, WorkerProcess, call, say

WINDOW = 128_000
AGENT = f"""
from outlast import Agent, Budget, tool

@tool(read_only=True)
async def page(n: int) -> str:
    return f"Page {{n}}. ".ljust(4096, "x")

reader = Agent(
    "reader", model="openai-chat:gpt-4o", tools=[page], budget=Budget(turns=10**9), context_window={WINDOW}
)
"""


class Sample(NamedTuple):
    seconds: float
    cpu: float
    memory: int
    store: int


class Reader:
    """Plays the model, and takes a sample at the first turn and after each tenth of the run."""

    def __init__(self, turns: int, worker: psutil.Process, store: Path) -> None:
        self.turns, self.step, self.worker, self.store = turns, turns // 10, worker, store
        self.turn = 0
        self.samples: list[Sample] = []

    def __call__(self, request: Any) -> Any:
        if not request.tool_names:
            return say("Many pages were read. " * 100)
        if self.turn % self.step == 0:
            self.sample()
        self.turn += 1
        return call("page", n=self.turn) if self.turn <= self.turns else say("Read.")

    def sample(self) -> None:
        with closing(sqlite3.connect(self.store)) as db:
            (size,) = db.execute(
                "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
            ).fetchone()
        cpu = self.worker.cpu_times()
        self.samples.append(
            Sample(time.monotonic(), cpu.user + cpu.system, self.worker.memory_info().rss, size)
        )
        if len(self.samples) > 1:
            seconds, cpu_seconds, memory, grown = self.stretch(len(self.samples) - 1)
            print(
                f"{self.turn:>6} {seconds * 1e3:>10.1f} {cpu_seconds * 1e3:>14.1f} {memory / 2**20:>11.0f} "
                f"{size / 2**20:>10.1f} {grown:>13,}",
                flush=True,
            )

    def stretch(self, n: int) -> Sample:
        """What one turn of the nth tenth cost, and the memory at its end."""
        a, b, turns = self.samples[n - 1], self.samples[n], self.step
        return Sample(
            (b.seconds - a.seconds) / turns, (b.cpu - a.cpu) / turns, b.memory, (b.store - a.store) // turns
        )


async def measure(turns: int, home: Path, address: str) -> bool:
    (file := home / "reader.py").write_text(AGENT)
    url = f"sqlite:///{home / 'store.db'}"
    runs = Runs(await Client.connect(address), store=url, task_queue="long")
    await runs.store.id()
    with ModelServer(keep_requests=False) as model:
        env = {**model.env, "TEMPORAL_ADDRESS": address, "OUTLAST_STORE": url}
        with WorkerProcess(file, "long", env=env) as worker:
            model.window = WINDOW
            model.respond = reader = Reader(turns, psutil.Process(worker.pid), home / "store.db")
            print(" turns  ms a turn  CPU ms a turn  worker MiB  store MiB  bytes a turn")
            result = await (await runs.start("reader", "Read every page.")).result()
    runs.store.close()
    print(f"{result.outcome.kind}, with {result.stats.compactions} summaries")
    if not result.ok:
        return False
    ratios = [last / second for last, second in zip(reader.stretch(10), reader.stretch(2), strict=True)]
    named = (f"{name} {ratio - 1:+.0%}" for name, ratio in zip(Sample._fields, ratios, strict=True))
    print("The last tenth against the second:", ", ".join(named))
    return max(ratios) <= 1.2


def main() -> None:
    turns = max(int(sys.argv[1]) // 10, 1) * 10 if sys.argv[1:] else 10_000
    with tempfile.TemporaryDirectory() as folder:
        os.environ["OUTLAST_HOME"] = folder
        server = DevServer(Path(folder) / "temporal")
        server.start()
        try:
            sys.exit(0 if asyncio.run(measure(turns, Path(folder), server.address)) else 1)
        finally:
            server.kill()


if __name__ == "__main__":
    main()
