"""How a fleet of runs is doing."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, get_args

import sqlalchemy as sa
from pydantic import computed_field

from outlast.base.errors import InvalidInput
from outlast.base.records import Record
from outlast.base.text import clip, suggest
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Done

from .database import storable
from .queries import is_stalled, labelled
from .schema import COUNTED, ENDING, GUARDS, OUTCOMES, health, runs

Period = Literal["hour", "day", "week", "month"]
# Each is a column of both `health` and `runs`, and a field of `Health` and `HealthQuery`.
Group = Literal["agent", "model", "version"]
_HOURS: dict[Period, int] = {"hour": 1, "day": 24, "week": 168}
# The epoch was a Thursday, and weeks begin on Monday.
_SINCE_MONDAY = 72


@dataclass(frozen=True, kw_only=True)
class HealthQuery:
    """Which ended runs to count, and how to group them. Periods are in UTC.

    `model` and `version` match a segment that used them at all. A version's name or digest alone will do.
    """

    by: Sequence[Group] = ("agent", "model")
    period: Period | None = None
    since: datetime | None = None
    agent: str | None = None
    model: str | None = None
    version: str | None = None
    labels: Mapping[str, str] | None = None

    def __post_init__(self) -> None:
        if isinstance(self.by, str):
            raise InvalidInput('"by" is a list of names, such as ["agent"].')
        for what, names, known in (("by", self.by, Group), ("period", filter(None, [self.period]), Period)):
            for name in map(str, names):
                if name not in get_args(known):
                    raise InvalidInput(
                        f'"{what}" cannot be "{clip(name, 80)}". {suggest(name, get_args(known))}'
                    )
        if not isinstance(self.since, datetime | None):
            raise InvalidInput('"since" is a time, such as datetime.now(UTC) - timedelta(days=7).')


class Health(Record):
    """One group of runs. A rate with no denominator is None.

    A run counts once, by its latest ending. Its cost, calls, guards and waiting count in the segment that had
    them, at the time when that ended. What a fork copied is its source's.

    Attributes:
        model, version: Segments that used several are a group of their own, which names them all.
        segments: The endings, those of runs that were resumed afterwards too.
        unpriced: The runs that have a segment with no price.
        checked, verified: The runs that have a verdict, and those that passed.
        completed: The runs in which the model finished by itself.
        guards: How often each guard fired.
        cost_usd: Of the priced segments, or None when there are none. A sub-agent's spend counts as its own.
        stalled: How many runs are stalled now, by cause. They have not ended, so no other figure counts them.
    """

    agent: str | None = None
    model: str | None = None
    version: str | None = None
    period: datetime | None = None
    runs: int
    segments: int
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


def joined(names: Iterable[str]) -> str | None:
    return ", ".join(names) or None


def health_row(state: RunState, ended: e.Ended) -> dict[str, Any]:
    outcome, stats, (happened, waited) = ended.result.outcome, ended.result.stats, state.in_segment
    verdict = outcome.verified if isinstance(outcome, Done) else None
    counts = {
        **{name: happened[name] for name in (*COUNTED, *GUARDS)},
        **{name: outcome.kind == name for name in OUTCOMES},
        "runs": 1,
        "checked": verdict is not None,
        "verified": verdict is not None and verdict.passed,
        "completed": stats.stop_cause == "completed",
        "ended_on_failed_call": stats.ended_on_failed_call,
        "unpriced": state.spend.segment_usd is None,
    }
    return {
        "run_id": state.run_id,
        "segment": ended.segment,
        "agent": ended.summary.agent,
        "model": joined(state.segment.models) or ended.summary.model,
        "version": joined(state.segment.versions),
        "ended_at": ended.at,
        "hour": hour_of(ended.at),
        "cost_usd": state.spend.segment_usd,
        "waited_seconds": waited,
        **{name: int(count) for name, count in counts.items()},
    }


def record_health(connection: sa.Connection, row: Mapping[str, Any]) -> None:
    if row["segment"] > 1:
        earlier = health.update().filter_by(run_id=row["run_id"], runs=1)
        connection.execute(earlier.values(dict.fromkeys(ENDING, 0)))
    connection.execute(health.insert(), row)


def read_health(connection: sa.Connection, wanted: HealthQuery) -> list[Health]:
    groups: list[sa.ColumnElement[Any]] = [health.c[name] for name in wanted.by]
    if wanted.period:
        groups.insert(0, _bucket(connection, wanted.period).label("bucket"))
    summed = (*ENDING, *COUNTED, *GUARDS, "cost_usd", "waited_seconds")
    sums = (sa.func.sum(health.c[name]).label(name) for name in summed)
    unpriced = sa.func.count(sa.case((health.c.unpriced > 0, health.c.run_id)).distinct())
    query = sa.select(*groups, sa.func.count().label("segments"), unpriced.label("unpriced"), *sums)
    query = query.where(*_matching(health, wanted))
    if wanted.since:
        query = query.where(health.c.ended_at >= wanted.since)
    rows = connection.execute(query.group_by(*groups).order_by(*map(sa.nulls_first, groups)))
    found = {tuple(row[: len(groups)]): {**row._asdict(), "stalled": {}} for row in rows if row.segments}
    nothing = {**dict.fromkeys((*summed, "segments", "unpriced"), 0), "cost_usd": None}
    bucket = [_bucket_of(datetime.now(UTC), wanted.period)] if wanted.period else []
    for (*names, why), count in Counter(map(tuple, connection.execute(_stalls(wanted)))).most_common():
        key = (*bucket, *names)
        blank = {**nothing, **{group.name: value for group, value in zip(groups, key, strict=True)}}
        found.setdefault(key, {**blank, "stalled": {}})["stalled"][why] = count
    return [_health(row, wanted.period) for row in found.values()]


def _bucket(connection: sa.Connection, period: Period) -> sa.ColumnElement[int]:
    """The number of the period in which a segment ended, as `_bucket_of` counts them."""
    if period != "month":
        return health.c.hour // sa.literal_column(str(_HOURS[period]), sa.Integer)
    sqlite = connection.dialect.name == "sqlite"
    at = sa.literal_column(
        "datetime(ended_at, 'unixepoch')" if sqlite else "(to_timestamp(ended_at) AT TIME ZONE 'UTC')",
        sa.DateTime,
    )
    year, month = sa.extract("year", at), sa.extract("month", at)
    return sa.cast(year * sa.literal_column("12", sa.Integer) + month, sa.Integer)


def _bucket_of(at: datetime, period: Period) -> int:
    return at.year * 12 + at.month if period == "month" else hour_of(at) // _HOURS[period]


def _start_of(bucket: int, period: Period) -> datetime:
    if period == "month":
        year, month = divmod(bucket - 1, 12)
        return datetime(year, month + 1, 1, tzinfo=UTC)
    return datetime.fromtimestamp((bucket * _HOURS[period] - _SINCE_MONDAY) * 3600, UTC)


def _stalls(wanted: HealthQuery) -> sa.Select[*tuple[Any, ...]]:
    query = sa.select(*(runs.c[name] for name in wanted.by), runs.c.retrying)
    return query.where(is_stalled(runs), *_matching(runs, wanted))


def _matching(table: sa.Table, wanted: HealthQuery) -> list[sa.ColumnElement[bool]]:
    same = [table.c.agent == storable(wanted.agent)] if wanted.agent else []
    if model := wanted.model:
        same.append(_has(table.c.model, f", {model}, "))
    if version := wanted.version:
        same.append(_has(table.c.version, f", {version}, ", f", {version}+", f"+{version}, "))
    return [*same, *labelled(table.c.run_id, wanted.labels)]


def _has(names: sa.ColumnElement[str], *forms: str) -> sa.ColumnElement[bool]:
    """Not by LIKE, which ignores letter case in SQLite alone."""
    padded = ", " + names + ", "
    return sa.or_(*(sa.func.replace(padded, storable(form), "") != padded for form in forms))


def _health(row: dict[str, Any], period: Period | None) -> Health:
    if period:
        row["period"] = _start_of(row["bucket"], period)
    outcomes, guards = {name: row[name] for name in OUTCOMES}, {name: row[name] for name in GUARDS}
    return Health.model_validate({**row, "outcomes": outcomes, "guards": guards})
