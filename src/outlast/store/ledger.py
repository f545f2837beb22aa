"""What each model call cost, by time and label. It outlives the runs, so caps still count what they spent.

A call has one row for each label of its run, and one under `_ALL`. Labels are kept only as digests, and a row
names its run only while it is a reservation. Billing only inserts, so runs with no cap never wait for each
other. It is the check of a cap that adds rows up into daily totals, and so reads each of them only briefly.
"""

import secrets
from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import UTC, date, datetime, time, timedelta

import sqlalchemy as sa

from outlast.base.errors import InvalidInput
from outlast.base.records import Record
from outlast.base.text import digest, scrub
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.spending.budget import Amount

from .prepared import Prepared
from .queries import Labels
from .schema import daily_totals, ledger
from .tree import Share

_ALL = ""
# A reservation this old is taken as spent, so that nobody waits for a run whose workflow is gone.
_PRESUMED_LOST = timedelta(hours=1)
# Rows are added up once there are so many, and at most so many at a time.
_FEWEST, _MOST = 50, 500
_BILLED = ledger.c.run_id.is_(None)
_INSERT = Prepared(ledger.insert())
_RELEASE = Prepared(ledger.delete().filter_by(run_id=sa.bindparam("run"), claim=sa.bindparam("seq")))


class Spent(Record):
    """What model calls cost. A call that was cut or lost counts at its reservation, if it had one.

    Attributes:
        complete: False when the figures are not exact, since a call was cut, lost or had no price or usage.
    """

    cost_usd: float
    tokens: int
    calls: int
    complete: bool


def note(connection: sa.Connection, state: RunState, entry: e.Entry) -> None:
    """Reserve or bill a model call. `state` is the run's before the entry."""
    if isinstance(entry, e.ModelCalled) and entry.draw and entry.draw.capped:
        reservation = {"run_id": state.run_id, "claim": entry.seq, "complete": False}
        _insert(connection, state, entry.at, entry.draw.reserved, reservation)
    elif isinstance(entry, e.Replied | e.ModelFailed):
        claim, replied = state.segment.claims[entry.step], isinstance(entry, e.Replied)
        if claim.draw and claim.draw.capped:
            _RELEASE.send(connection, [{"run": state.run_id, "seq": claim.seq}])
        if isinstance(entry, e.Replied) or entry.cut:
            cost = Amount(
                tokens=max(entry.charged.tokens, entry.usage.total if entry.usage else 0),
                usd=max(entry.charged.usd, entry.cost_usd or 0),
            )
            _insert(connection, state, claim.at, cost, {"complete": replied and entry.cost_usd is not None})


def used(connection: sa.Connection, key: str, value: str, since: date, now: datetime) -> Share:
    """What runs with the label have spent since that day, and what they have reserved.

    No other run can check a cap on the label until this transaction ends.
    """
    label = _digest(key, value)
    # No call is made on day 0, so its row serves as the label's lock.
    _add_to_total(connection, label, 0, 0)
    flying = sa.and_(~_BILLED, ledger.c.at > now - _PRESUMED_LOST)
    in_period = ledger.c.at >= datetime.combine(since, time(), UTC)
    totals = sa.select(_sum(daily_totals.c.usd)).filter_by(label=label)
    # One statement, so that a call that is billed meanwhile is seen exactly once.
    query = sa.select(
        totals.where(daily_totals.c.day >= since.toordinal()).scalar_subquery(),
        _sum(sa.case((sa.and_(in_period, ~flying), ledger.c.usd))),
        _sum(sa.case((flying, ledger.c.usd))),
        sa.func.count(sa.case((_BILLED, 1))),
    )
    total, recent, reserved, rows = connection.execute(query.where(*_not_totalled(label))).one()
    if rows >= _FEWEST:
        _add_up(connection, label)
    return Share(Amount(usd=total + recent), Amount(usd=reserved))


def spend(connection: sa.Connection, labels: Labels, since: datetime | None, until: datetime | None) -> Spent:
    if not all(at is None or (isinstance(at, datetime) and at.tzinfo) for at in (since, until)):
        raise InvalidInput('"since" and "until" are times with a zone, such as datetime.now(UTC).')
    first, *others = [_digest(key, value) for key, value in (labels or {}).items()] or [_ALL]
    inexact = sa.func.count(sa.case((~ledger.c.complete, 1)))
    query = sa.select(_sum(ledger.c.usd), _sum(ledger.c.tokens), sa.func.count(), inexact)
    query = query.where(_under(ledger, first), _BILLED)
    for label in others:
        twin = ledger.alias()
        query = query.where(
            sa.exists().where(_under(twin, label), twin.c.at == ledger.c.at, twin.c.call == ledger.c.call)
        )
    query = query.where(ledger.c.at >= since) if since else query
    query = query.where(ledger.c.at < until) if until else query
    usd, tokens, calls, unknown = connection.execute(query).one()
    return Spent(cost_usd=usd, tokens=int(tokens), calls=calls, complete=not unknown)


def forget(connection: sa.Connection, run_ids: Collection[str]) -> None:
    """Remove the runs' ids. What they spent still counts, and so does what they still had reserved."""
    connection.execute(ledger.update().where(ledger.c.run_id.in_(run_ids)).values(run_id=None, claim=None))


def _insert(
    connection: sa.Connection, state: RunState, at: datetime, cost: Amount, more: Mapping[str, object]
) -> None:
    row = {"at": at, "call": secrets.token_hex(8), "tokens": cost.tokens, "usd": cost.usd, **more}
    labels = [_ALL, *(_digest(*each) for each in state.segment.started.labels.items())]
    _INSERT.send(connection, [{"label": label, "totalled": False, **row} for label in labels])


def _add_up(connection: sa.Connection, label: str) -> None:
    query = sa.select(ledger.c.call, ledger.c.at, ledger.c.usd).where(*_not_totalled(label), _BILLED)
    rows, days = connection.execute(query.limit(_MOST)).all(), defaultdict[int, float](float)
    for row in rows:
        days[row.at.toordinal()] += row.usd
    for day, usd in days.items():
        _add_to_total(connection, label, day, usd)
    taken = ledger.update().where(*_not_totalled(label), ledger.c.call.in_([row.call for row in rows]))
    connection.execute(taken.values(totalled=True))


def _add_to_total(connection: sa.Connection, label: str, day: int, usd: float) -> None:
    insert = getattr(sa.dialects, connection.dialect.name).insert(daily_totals)
    added = {"usd": daily_totals.c.usd + insert.excluded.usd}
    upsert = insert.on_conflict_do_update(index_elements=["label", "day"], set_=added)
    connection.execute(upsert, {"label": label, "day": day, "usd": usd})


def _under(table: sa.FromClause, label: str) -> sa.ColumnElement[bool]:
    # Naming both values lets the database use the key's next column, the time.
    return sa.and_(table.c.label == label, table.c.totalled.in_([False, True]))


def _not_totalled(label: str) -> tuple[sa.ColumnElement[bool], ...]:
    return ledger.c.label == label, ledger.c.totalled == sa.false()


def _sum(column: sa.ColumnElement[float]) -> sa.ColumnElement[float]:
    return sa.func.coalesce(sa.func.sum(column), 0)


def _digest(key: str, value: str) -> str:
    return digest(scrub(key), scrub(value))[:32]
