"""A store of 100,000 runs and one of 10,000 turns: does each page and command answer in half a second?

python benchmarks/console.py [RUNS]
"""

import asyncio
import os
import random
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import psutil
import sqlalchemy as sa

from outlast import Budget, Store, Usage
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.policy.policy import Ruling
from outlast.core.policy.rules import Subject
from outlast.core.protocol.requests import Request
from outlast.embedded.lease import lease
from outlast.store import schema
from outlast.store.endings import end
from outlast.store.health import hour_of
from outlast.store.journal import Transaction
from outlast.store.search import words_of

LIMIT, TURNS, REPEATS = 0.5, 10_000, 3
MODEL = "openai-chat:gpt-4o"
OUTLAST = [sys.executable, "-m", "outlast"]
TOKENS = """
[tokens]
all = { role = "approver", secret_env = "ALL" }
acme = { role = "approver", secret_env = "ACME", labels = { tenant = "acme" } }
"""
SECRETS = {"ALL": "benchmark-token-all", "ACME": "benchmark-token-acme"}
LISTS = (
    "inbox",
    "suggestions",
    "runs?ok=false",
    "runs",
    "runs?state=waiting",
    "runs?search=absent",
    "health",
    "health?by=none&period=day",
)
ROUTES = [
    *(("ALL", route) for route in ("me", *LISTS, "runs?outcome=stuck&agent=agent-3", "runs?label=batch=7")),
    *(
        ("ALL", f"runs/long{part}")
        for part in ("", "/entries", "/entries?before=25000", "/series", "/receipt")
    ),
    *(("ACME", route) for route in LISTS),
]


def fill(connection: sa.Connection, count: int) -> None:
    """Ninety days of runs. One in twenty waits, and half are one tenant's."""
    dice, now = random.Random(1), datetime.now(UTC)
    rows: dict[sa.Table, list[dict[str, Any]]] = {
        table: [] for table in (schema.runs, schema.labels, schema.requests, schema.health, schema.words)
    }
    zeros = dict.fromkeys((*schema.ENDING, *schema.COUNTED, *schema.GUARDS, "unpriced"), 0)
    for n in range(count):
        run_id, at = f"run-{dice.getrandbits(48):012x}", now - timedelta(days=90 * (1 - n / count))
        waits, outcome = n % 20 == 0, dice.choices(schema.OUTCOMES, (90, 4, 2, 2, 2))[0]
        labels = {"tenant": dice.choice(("acme", f"tenant-{n % 50}")), "batch": str(n // 100)}
        run = {
            "run_id": run_id,
            "agent": f"agent-{n % 7}",
            "model": MODEL,
            "cost_usd": 0.02,
            "ended_at": None if waits else at,
        }
        task = f"Refund order {n}. " + "Check the policy, then write to the customer. " * 5
        standing = {"state": "waiting" if waits else "ended", "outcome": None if waits else outcome}
        rest = {"task": task, "labels": labels, "task_queue": "outlast", "started_at": at, "head": "0" * 64}
        rows[schema.runs].append({**run, **standing, **rest, "seq": 20, "segment": 1, "turns": 4})
        rows[schema.words].append(
            {"run_id": run_id, "seq": 1, "text": " ".join(words_of(f"{run_id} {task}"))}
        )
        rows[schema.labels] += [
            {"run_id": run_id, "key": key, "value": value} for key, value in labels.items()
        ]
        if waits:
            keys: dict[str, Any] = {"request_id": f"req-{n}", "run_id": run_id, "opened_at": at}
            asks = {
                "kind": "approval",
                "tool": "refund",
                "arguments": {"order": n},
                "reason": "It asks.",
                "call": 1,
            }
            request = Request(
                **keys,
                **asks,
                subjects=(Subject(act="tool", target="refund"),),
                expires_at=now + timedelta(days=7),
            )  # type: ignore[arg-type]
            rows[schema.requests].append({**keys, "root_id": run_id, "body": request.model_dump_json()})
        else:
            counts = {
                **zeros,
                outcome: 1,
                "runs": 1,
                "completed": 1,
                "tools_called": 3,
                "waited_seconds": 30.0,
            }
            rows[schema.health].append({**run, **counts, "hour": hour_of(at)})
    for table, some in rows.items():
        connection.execute(table.insert(), some)


def long_run(tx: Transaction) -> None:
    """The entries that a worker writes for a call and a 4 KiB result on each turn."""
    budget = Budget(turns=TURNS)
    tx.append(
        e.Started(
            segment=1,
            execution="",
            task_queue="outlast",
            agent="reader",
            model=MODEL,
            task="Read.",
            budget=budget,
        )
    )
    for n in range(1, TURNS + 1):
        step: dict[str, Any] = {"step": str(n), "purpose": "turn", "model": MODEL}
        usage, call = (
            Usage(input_tokens=1000 * (n % 100 + 1), output_tokens=20),
            Call(id=f"c{n}", name="page", arguments=f'{{"n": {n}}}'),
        )
        tx.append(
            e.ModelCalled(**step, attempt=1, priced=True, prompt_tokens=usage.input_tokens, window=128_000)
        )
        tx.append(e.Replied(**step, calls=(call,), first_call=n, usage=usage, cost_usd=0.01, stop="tool_use"))
        tx.append(
            e.CallJudged(
                call=n, tool="page", ruling=Ruling(effect="allow", reason="It only reads."), read_only=True
            )
        )
        tx.append(e.Dispatched(call=n, tool="page", step=str(n), attempt=1, repeatable=True))
        tx.append(e.Returned(call=n, tool="page", status="ok", text=f"Page {n}. ".ljust(4096, "x")))
    end(tx, "max_turns")


async def build(count: int) -> None:
    store = Store()
    await store.database.write(partial(fill, count=count))
    await store.journal.transact("long", long_run, create=True)
    store.close()


def timed(work: Callable[[], object], cpu: Callable[[], float]) -> tuple[float, float]:
    """The median seconds on the clock and of CPU."""
    taken = []
    for _ in range(REPEATS):
        began = time.perf_counter(), cpu()
        work()
        taken.append((time.perf_counter() - began[0], cpu() - began[1]))
    return statistics.median(each[0] for each in taken), statistics.median(each[1] for each in taken)


def measure(http: httpx.Client, console: psutil.Process) -> Iterator[tuple[str, tuple[float, float]]]:
    def get(who: str, route: str) -> None:
        http.get(f"/api/{route}", headers={"Authorization": f"Bearer {SECRETS[who]}"}).raise_for_status()

    for who, route in ROUTES:
        name = f"/api/{route}" + " (tenant)" * (who != "ALL")
        yield name, timed(partial(get, who, route), lambda: sum(console.cpu_times()[:2]))
    for command in ("runs", "inbox", "health"):
        work = partial(subprocess.run, [*OUTLAST, command], check=True, capture_output=True)
        yield f"outlast {command}", timed(work, lambda: sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]))


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        for name in [name for name in os.environ if name.startswith(("TEMPORAL_", "OUTLAST_STORE"))]:
            del os.environ[name]
        # An installed package has its bytecode, so the commands get a cache of it too.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ.update(SECRETS, OUTLAST_HOME=folder, TEMPORAL_CONFIG_FILE=os.devnull)
        (tokens := Path(folder) / "tokens.toml").write_text(TOKENS)
        asyncio.run(build(int(sys.argv[1]) if sys.argv[1:] else 100_000))
        command = [*OUTLAST, "console", "--port=0", f"--tokens={tokens}"]
        with psutil.Popen(command, stdout=subprocess.PIPE, text=True) as console:
            try:
                with httpx.Client(base_url=console.stdout.readline().split()[-1], trust_env=False) as http:
                    alone = dict(measure(http, console))
                    with lease(keep=False):
                        up = dict(measure(http, console))
            finally:
                console.terminate()
    print(f"{'ms on the clock (of CPU)':<42}{'Temporal up':>14}{'down':>14}")
    for name in up:
        cells = (f"{seconds * 1e3:.0f} ({cpu * 1e3:.0f})" for seconds, cpu in (up[name], alone[name]))
        print(f"{name:<42}" + "".join(f"{cell:>14}" for cell in cells))
    sys.exit(any(seconds >= LIMIT for seconds, _ in (*up.values(), *alone.values())))


if __name__ == "__main__":
    main()
