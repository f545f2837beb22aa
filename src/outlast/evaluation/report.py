"""What an evaluation finds."""

from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Literal, Self, get_args

from pydantic import JsonValue

from outlast.base.records import Record
from outlast.presentation import count, money

from .recording import call_label

Status = Literal["same", "changed", "diverged", "regressed", "skipped"]


class Divergence(Record):
    """A call that is not on record. The model got an error, unless the call ran `live`."""

    tool: str
    arguments: JsonValue
    live: bool = False


class Score(Record):
    """A scorer's word. `value` is its number, or 1 or 0 for a verdict. It is None if the scorer failed."""

    value: float | None
    passed: bool = True
    reason: str = ""


class Figures(Record):
    """One run with its sub-agents. `cost_usd` is None when it is unknown."""

    outcome: str
    ok: bool
    text: str | None
    calls: int
    turns: int
    cost_usd: float | None


class Totals(Record):
    """Several runs together. `ok` counts those that were."""

    ok: int
    calls: int
    turns: int
    cost_usd: float | None

    @classmethod
    def of(cls, runs: Sequence[Figures]) -> Self:
        costs = [run.cost_usd for run in runs if run.cost_usd is not None]
        return cls(
            ok=sum(run.ok for run in runs),
            calls=sum(run.calls for run in runs),
            turns=sum(run.turns for run in runs),
            cost_usd=sum(costs) if len(costs) == len(runs) else None,
        )


class Comparison(Record):
    """A recorded run, and what today's agent made of it.

    Attributes:
        regressions: A worse outcome, another side effect, a missing approval or a failed scorer.
        changes: The other differences.
        not_judged: What the new run went without, or why it was skipped.
    """

    run_id: str
    status: Status
    recorded: Figures | None = None
    new: Figures | None = None
    regressions: tuple[str, ...] = ()
    changes: tuple[str, ...] = ()
    divergences: tuple[Divergence, ...] = ()
    not_judged: tuple[str, ...] = ()
    scores: dict[str, Score] = {}  # noqa: RUF012

    @classmethod
    def skipped(cls, run_id: str, why: str) -> Self:
        return cls(run_id=run_id, status="skipped", not_judged=(why,))

    def findings(self) -> list[str]:
        """A sentence for each difference."""
        diverged = [
            f"Not on record{', so it ran live' * each.live}: {call_label(each.tool, each.arguments)}"
            for each in self.divergences
        ]
        return [*self.regressions, *self.changes, *dict.fromkeys(diverged)]

    def lines(self) -> list[str]:
        figures = f": {_side_by_side(self.recorded, self.new)}" if self.recorded and self.new else ""
        outcome = f", {self.recorded.outcome} -> {self.new.outcome}" if self.recorded and self.new else ""
        scores = [f"{name} {each.value:g}" for name, each in self.scores.items() if each.value is not None]
        details = [*self.findings(), *(f"Not judged: {each}" for each in self.not_judged)]
        details += [f"Scores: {', '.join(scores)}"] * bool(scores)
        return [f"{self.run_id} {self.status}{outcome}{figures}", *(f"  {each}" for each in details)]


class Report(Record):
    """`print` it, or read its fields.

    Attributes:
        ok: Whether every run was judged, and none regressed or diverged.
        counts: How many runs have each status.
        recorded, new: The totals of the runs that were not skipped.
        scores: The mean of each scorer's values.
        not_judged: What every run went without.
        spent_usd: What the evaluation's model calls cost, in skipped runs too. None when it is unknown.
    """

    ok: bool
    counts: dict[Status, int]
    recorded: Totals
    new: Totals
    scores: dict[str, float]
    not_judged: tuple[str, ...]
    spent_usd: float | None
    runs: tuple[Comparison, ...]

    @classmethod
    def of(cls, runs: Sequence[Comparison], not_judged: Iterable[str], spent_usd: float | None) -> Self:
        counts, values = Counter(run.status for run in runs), dict[str, list[float]]()
        for name, score in (each for run in runs for each in run.scores.items()):
            if score.value is not None:
                values.setdefault(name, []).append(score.value)
        return cls(
            ok=counts.keys() <= {"same", "changed"},
            counts={status: counts[status] for status in get_args(Status)},
            recorded=Totals.of([run.recorded for run in runs if run.recorded]),
            new=Totals.of([run.new for run in runs if run.new]),
            scores={name: fmean(each) for name, each in values.items()},
            not_judged=tuple(dict.fromkeys(not_judged)),
            spent_usd=spent_usd,
            runs=tuple(runs),
        )

    def lines(self) -> list[str]:
        counts = ", ".join(f"{number:,} {status}" for status, number in self.counts.items() if number)
        return [
            *(line for run in self.runs for line in run.lines()),
            "",
            f"{count(len(self.runs), 'run')}: {counts}",
            f"In all: ok {self.recorded.ok:,} -> {self.new.ok:,}, {_side_by_side(self.recorded, self.new)}",
            *(f"Mean of {name}: {value:.3g}" for name, value in self.scores.items()),
            *(f"Not judged: {each}" for each in self.not_judged),
            f"Spent on this evaluation: {money(self.spent_usd, 'unknown')}",
        ]

    def __str__(self) -> str:
        return "\n".join(self.lines())


def _side_by_side(old: Figures | Totals, new: Figures | Totals) -> str:
    cost = " -> ".join(money(each.cost_usd, "unknown") for each in (old, new))
    return f"calls {old.calls:,} -> {new.calls:,}, turns {old.turns:,} -> {new.turns:,}, cost {cost}"
