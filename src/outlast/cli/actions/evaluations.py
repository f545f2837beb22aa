"""The work of `outlast eval` and `outlast save`."""

import asyncio
import os
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.text import suggest
from outlast.cli.agents.options import AgentOptions
from outlast.cli.agents.python_file import run_file
from outlast.cli.execute import on_interrupt
from outlast.cli.exits import Exit
from outlast.cli.terminal import err, out
from outlast.evaluation import Comparison, Recording, evaluate
from outlast.evaluation.recording import why_no_baseline
from outlast.store import RunFilter, Store


class Chosen(NamedTuple):
    """The runs that are named, and the latest with the labels."""

    named: list[str]
    labels: dict[str, str] | None
    limit: int


async def evaluate_file(
    given: Mapping[str, object], chosen: Chosen, scorers: list[str], options: Mapping[str, Any], *, json: bool
) -> Exit:
    source, store = AgentOptions.parse(given, "An option"), Store()
    agents = source.build_all()
    agent = _choose(agents, source)
    runs: list[str | Path] = [Path(each) if _is_file(each) else each for each in chosen.named]
    if chosen.labels or not runs:
        runs += await _latest(store, agent, chosen)
    # However often it is interrupted, it must remove its store and stop its server.
    task = asyncio.current_task()
    on_interrupt(lambda: task and task.cancel(), lambda: None, signal.SIGHUP)
    report = await evaluate(
        agent, runs, store=store, scorers=map(_scorer, scorers), agents=agents, progress=_progress, **options
    )
    out.report(report, *([line] for line in report.lines()), json=json)
    return Exit.OK if report.ok else Exit.REGRESSED if report.counts["regressed"] else Exit.NOT_JUDGED


def _is_file(run: str) -> bool:
    return run.endswith(".json") or os.path.isfile(run)  # noqa: PTH113


def _choose(agents: list[Agent], source: AgentOptions) -> Agent:
    try:
        return source.choose(agents)
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("--agent ", "")) from None


async def _latest(store: Store, agent: Agent, chosen: Chosen) -> list[str]:
    found: list[str] = []
    wanted = RunFilter(agent=agent.name, labels=chosen.labels, state="ended")
    while len(found) < chosen.limit and (page := await store.runs(wanted, limit=chosen.limit)):
        for info in page:
            edges = await store.entries(info.run_id, kinds=["started", "ended"])
            if (result := await store.result(info.run_id)) and not why_no_baseline(result, edges):
                found.append(info.run_id)
        wanted = replace(wanted, before=page[-1].started_at, before_id=page[-1].run_id)
    if not found:
        which = " with those labels" * bool(chosen.labels)
        raise InvalidInput(f'Agent "{agent.name}" has no ended runs{which}. `outlast runs` lists all runs.')
    return found[: chosen.limit]


def _scorer(given: str) -> Any:
    file, _, name = given.rpartition(":")
    if not os.path.isfile(file):  # noqa: PTH113
        raise InvalidInput(f'--scorer takes a Python file and a function in it, as FILE:NAME, not "{given}".')
    if name not in (names := run_file(Path(file).resolve())):
        raise InvalidInput(f'{file} has no function "{name}". {suggest(name, names)}')
    return names[name]


def _progress(comparison: Comparison, done: int, total: int) -> None:
    err.line((f"[{done}/{total}] ", "dim"), f"{comparison.run_id} {comparison.status}")


async def save_run(run_id: str, file: Path) -> None:
    (await Recording.read(run_id)).save(file)
    out.line(f"Saved {file}. It holds the run's messages, context, calls and results, unencrypted.")
