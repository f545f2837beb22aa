"""How a fleet of runs is doing."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import computed_field

from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Done

from .database import storable
from .queries import labelled
from .schema import COUNTED, GUARDS, OUTCOMES, health, runs

Period = Literal["hour", "day", "week"]
_HOURS: dict[Period, int] = {"hour": 1, "day": 24, "week": 168}
# The epoch was a Thursday, and weeks begin on Monday.
_SINCE_MONDAY = 72


@dataclass(frozen=True, kw_only=True)
class HealthQuery:
    """Which ended runs to count, and how to group them. Periods are in UTC."""

    by: Sequence[Literal["agent", "model"]] = ("agent", "model")
    period: Period | None = None
    since: datetime | None = None
    agent: str | None = None
    model: str | None = None
    labels: Mapping[str, str] | None = None


class Health(Record):
    """One group of runs, each by its latest ending. A rate with no denominator is None.

    Attributes:
        checked, verified: The runs that have a verdict, and those that passed.
        completed: The runs in which the model finished by itself.
        guards: How often each guard fired.
        cost_usd: Of the priced runs, or None when there are none. A sub-agent's spend counts as its own.
        stalled: How many runs are stalled now, by cause. They have not ended, so no other figure counts them.
    """

    agent: str | None = None
    model: str | None = None
    period: datetime | None = None
    runs: int
    outcomes: dict[str, int]
    checked: int
    verified: int
    completed: int
    ended_on_failed_call: int
    tools_called: int
    tool_errors: int
    guards: dict[str, int]
    cost_usd: float | None
    unpriced: int
    waited_seconds: float
    stalled: dict[str, int]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verified_share(self) -> float | None:
        return _rate(self.verified, self.checked)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def ended_on_failed_call_rate(self) -> float | None:
        return _rate(self.ended_on_failed_call, self.completed)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def tool_error_rate(self) -> float | None:
        return _rate(self.tool_errors, self.tools_called)


def _rate(part: int, whole: int) -> float | None:
    return part / whole if whole else None


def hour_of(at: datetime) -> int:
    return int(at.timestamp() // 3600) + _SINCE_MONDAY


def record_health(connection: sa.Connection, state: RunState, ended: e.Ended) -> None:
    outcome, stats = ended.result.outcome, ended.result.stats
    verdict = outcome.verified if isinstance(outcome, Done) else None
    counts = {
        **{name: state.counts[name] for name in (*COUNTED, *GUARDS)},
        **{name: outcome.kind == name for name in OUTCOMES},
        "checked": verdict is not None,
        "verified": verdict is not None and verdict.passed,
        "completed": stats.stop_cause == "completed",
        "ended_on_failed_call": stats.ended_on_failed_call,
        "unpriced": state.spend.own_cost_usd is None,
    }
    row = {
        "run_id": state.run_id,
        "agent": ended.summary.agent,
        "model": ended.summary.model,
        "ended_at": ended.at,
        "hour": hour_of(ended.at),
        "cost_usd": state.spend.own_cost_usd,
        "waited_seconds": state.waited_seconds,
        **{name: int(count) for name, count in counts.items()},
    }
    if ended.segment > 1:
        connection.execute(health.delete().where(health.c.run_id == state.run_id))
    connection.execute(health.insert(), row)


def read_health(connection: sa.Connection, wanted: HealthQuery) -> list[Health]:
    hours = _HOURS[wanted.period or "hour"]
    groups: list[sa.ColumnElement[Any]] = [health.c[name] for name in wanted.by]
    if wanted.period:
        groups.insert(0, (health.c.hour // sa.literal_column(str(hours), sa.Integer)).label("bucket"))
    summed = (*OUTCOMES, *COUNTED, *GUARDS, "cost_usd", "waited_seconds")
    sums = (sa.func.sum(health.c[name]).label(name) for name in summed)
    query = sa.select(*groups, sa.func.count().label("runs"), *sums)
    query = query.where(*_matching(health, wanted))
    if wanted.since:
        query = query.where(health.c.ended_at >= wanted.since)
    rows = connection.execute(query.group_by(*groups).order_by(*map(sa.nulls_first, groups)))
    found = {tuple(row[: len(groups)]): {**row._asdict(), "stalled": {}} for row in rows if row.runs}
    nothing = {**dict.fromkeys((*summed, "runs"), 0), "cost_usd": None}
    bucket = [hour_of(datetime.now(UTC)) // hours] if wanted.period else []
    for *names, why, count in connection.execute(_stalls(wanted)):
        key = (*bucket, *names)
        blank = {**nothing, **{group.name: value for group, value in zip(groups, key, strict=True)}}
        found.setdefault(key, {**blank, "stalled": {}})["stalled"][why] = count
    return [_health(row, hours) for row in found.values()]


def _stalls(wanted: HealthQuery) -> sa.Select[*tuple[Any, ...]]:
    groups = [*(runs.c[name] for name in wanted.by), runs.c.retrying]
    query = sa.select(*groups, sa.func.count()).where(runs.c.state == "stalled", *_matching(runs, wanted))
    return query.group_by(*groups).order_by(sa.func.count().desc())


def _matching(table: sa.Table, wanted: HealthQuery) -> list[sa.ColumnElement[bool]]:
    named = {"agent": wanted.agent, "model": wanted.model}
    same = [table.c[name] == storable(value) for name, value in named.items() if value]
    return [*same, *labelled(table.c.run_id, wanted.labels)]


def _health(row: dict[str, Any], hours: int) -> Health:
    if "bucket" in row:
        row["period"] = datetime.fromtimestamp((row["bucket"] * hours - _SINCE_MONDAY) * 3600, UTC)
    outcomes, guards = {name: row[name] for name in OUTCOMES}, {name: row[name] for name in GUARDS}
    return Health.model_validate({**row, "outcomes": outcomes, "guards": guards})
