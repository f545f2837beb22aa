"""`evaluate`: many recorded runs at once, within one spending limit."""

import asyncio
import contextlib
import math
import os
from collections.abc import Awaitable, Callable, Iterable
from datetime import UTC, datetime, time
from functools import partial
from typing import Any, TypeAlias

from outlast.agent import Agent
from outlast.base.errors import InvalidInput, OutlastError
from outlast.client import Run
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Failed
from outlast.core.spending.caps import Allowance, Cap
from outlast.models.protocol import TRANSIENT
from outlast.presentation import money
from outlast.store import RunInfo, Store
from outlast.toolkit.context import ToolContext

from .agents import Copies, family
from .comparing import compare
from .people import LABEL
from .recording import Recording, why_no_baseline
from .report import Comparison, Report
from .scoring import Scorer, by_name, score
from .stage import Stage
from .tools import Tools

Recorded: TypeAlias = str | Run | RunInfo | Recording | os.PathLike[str]
_Read: TypeAlias = Callable[[], Awaitable[Recording]]

# Failures that say nothing about the agent.
_OUTAGES = {"auth", "billing", *TRANSIENT}


async def evaluate(
    agent: Agent,
    runs: Iterable[Recorded] | Recorded,
    *,
    store: Store | str | None = None,
    scorers: Iterable[Scorer] = (),
    live: Iterable[str] = (),
    hooks: bool = False,
    max_usd: float = 5,
    parallel: int = 4,
    deps: Any = None,
    agents: Iterable[Agent] = (),
    progress: Callable[[Comparison, int, int], object] | None = None,
) -> Report:
    """Give the agent the tasks of recorded runs, answer its calls from the record, and report what differs.

    Its model is called and paid for. No tool with a side effect runs, and no person is asked.

    Args:
        runs: Ids, handles, lines of `Runs.list`, `Recording`s, or the `Path`s of saved runs.
        store: Where the ids are. It is only read. Unset: `OUTLAST_STORE`, or else the embedded one.
        scorers: Functions of the recorded and the new run.
        live: The read-only tools that may run when a call is not on record. In a name, `*` matches anything.
        hooks: Also run the `on_input`, `on_call` and `on_result` hooks on what is on record.
        max_usd: The most that all its model calls may cost. `math.inf` is no limit.
        parallel: How many runs go at once.
        deps: What the agent's functions, checks and live tools receive.
        agents: Those that the agent gives only by name, as sub-agents or to hand off to.
        progress: Is given each comparison as it is made, how many are done, and how many there are.
    """
    if not max_usd > 0 or parallel < 1:
        raise InvalidInput("The spending limit and the number of parallel runs must be above zero.")
    members = family(agent, agents)
    for model in (model for each in members.values() for model in each.models if max_usd < math.inf):
        if model.prices(0) is None:
            raise InvalidInput(
                f'"{model.name}" has no known price, so a spending limit cannot hold. Give it prices, '
                "or lift the limit with max_usd=math.inf or --max-usd inf."
            )
    job = _Evaluation(agent.name, by_name(scorers), max_usd)
    caps = {"caps": [Cap(LABEL, job.allowance)] * (max_usd < math.inf)}
    tools = Tools(job.stage.playbacks, [live] if isinstance(live, str) else list(live))
    copies = Copies(members, tools, hooks, lambda each: caps if each.name == agent.name else {})
    with contextlib.ExitStack() as stack:
        source = store if isinstance(store, Store) else stack.enter_context(contextlib.closing(Store(store)))
        readers = await _readers(
            [runs] if isinstance(runs, str | Run | RunInfo | Recording | os.PathLike) else runs, source
        )
        async with job.stage.serving(copies.all(), deps):
            found = await job.run_all(readers, parallel, progress)
            spent = await job.stage.runs.spend()
    known = spent.complete or max_usd < math.inf
    return Report.of(found, copies.not_judged(), spent.cost_usd if known else None)


async def _readers(runs: Iterable[Recorded], store: Store) -> list[tuple[str, _Read]]:
    """A run that is not there is an error now, before anything is paid. Each is read when its turn comes."""
    found: dict[object, tuple[str, _Read]] = {}
    for run in runs:
        if isinstance(run, Recording | os.PathLike):
            recording = run if isinstance(run, Recording) else Recording.load(run)
            found[len(found)] = recording.run_id, partial(_given, recording)
        else:
            own = run._store if isinstance(run, Run) else store
            run_id = (await own.info(run if isinstance(run, str) else run.id)).run_id
            found[run_id] = run_id, partial(Recording.read, run_id, own)
    if not found:
        raise InvalidInput("There are no runs to evaluate.")
    return list(found.values())


async def _given(recording: Recording) -> Recording:
    return recording


class _Evaluation:
    def __init__(self, agent: str, scorers: dict[str, Scorer], max_usd: float) -> None:
        self.stage = Stage()
        self._agent, self._scorers, self._max_usd = agent, scorers, max_usd
        self._began, self._spent = datetime.now(UTC), False

    async def allowance(self, _: ToolContext) -> float:
        """A cap starts afresh each month, and the limit must not."""
        month = datetime.combine(Allowance(label=LABEL, usd=0).first_day(datetime.now(UTC)), time(), UTC)
        before = (await self.stage.runs.spend(until=month)).cost_usd if month > self._began else 0
        return max(self._max_usd - before, 0.0)

    async def run_all(
        self,
        readers: list[tuple[str, _Read]],
        parallel: int,
        progress: Callable[[Comparison, int, int], object] | None,
    ) -> list[Comparison]:
        waiting, done = enumerate(readers), dict[int, Comparison]()

        async def work() -> None:
            for place, (run_id, read) in waiting:
                done[place] = await self._run(run_id, read)
                if progress:
                    progress(done[place], len(done), len(readers))

        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(parallel, len(readers))):
                    group.create_task(work())
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from None
        return [done[place] for place in sorted(done)]

    async def _run(self, run_id: str, read: _Read) -> Comparison:
        over = Comparison.skipped(run_id, f"The spending limit of {money(self._max_usd)} was reached.")
        if self._spent:
            return over
        try:
            recorded = await read()
            if why := why_no_baseline(recorded.result, recorded.entries):
                return Comparison.skipped(run_id, why)
            playback, new = await self.stage.play(self._agent, recorded)
        except OutlastError as error:
            return Comparison.skipped(run_id, str(error))
        endings = (end.result for run in new.tree() for end in run.of_kind(e.Ended))
        if any(result.stats.stop_cause == "shared_budget" for result in endings):
            self._spent = True
            return over
        if isinstance(failed := new.result.outcome, Failed) and failed.error.kind in _OUTAGES:
            return Comparison.skipped(run_id, f"The model could not be called: {failed.error.message}")
        scores = {name: await score(each, recorded, new) for name, each in self._scorers.items()}
        return compare(playback, new, scores)
