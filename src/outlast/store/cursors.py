"""How far each segment has been exported. A cursor lasts from its segment's start until its end is sent."""

from collections.abc import Collection, Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from .database import insert_new
from .schema import cursors, runs

LEASE = timedelta(seconds=5)
_JOINED = cursors.join(runs, runs.c.run_id == cursors.c.run_id)
_KEY = sa.tuple_(cursors.c.run_id, cursors.c.segment)


@dataclass(frozen=True, slots=True)
class Cursor:
    """The entries up to `seq` have been sent. `tracing` is what the exporter remembers of them."""

    run_id: str
    segment: int
    signal: str
    trace_id: str
    seq: int
    tracing: str


_COLUMNS = [cursors.c[name] for name in Cursor.__annotations__]


def add(connection: sa.Connection, new: Iterable[Cursor]) -> None:
    insert_new(connection, cursors, [{**asdict(each), "free_at": datetime.now(UTC)} for each in new])


def current(connection: sa.Connection, run_id: str) -> list[Cursor]:
    """The cursors of the run's latest segment."""
    query = sa.select(*_COLUMNS).select_from(_JOINED)
    query = query.where(cursors.c.run_id == run_id, cursors.c.segment == runs.c.segment)
    return [Cursor(*row) for row in connection.execute(query)]


def behind(connection: sa.Connection, signal: str, run_ids: Collection[str] | None) -> list[str]:
    """Which of these runs, or of all, have entries that are not sent. The longest untried comes first."""
    query = sa.select(cursors.c.run_id).select_from(_JOINED).order_by(cursors.c.free_at)
    query = query.where(cursors.c.signal == signal, cursors.c.seq < runs.c.seq)
    return list(connection.scalars(query if run_ids is None else query.where(runs.c.run_id.in_(run_ids))))


def lease(connection: sa.Connection, signal: str, run_ids: Collection[str], holder: str) -> list[Cursor]:
    """Take those of the runs' cursors that nobody else holds."""
    now = datetime.now(UTC)
    free = sa.or_(cursors.c.holder.is_(None), cursors.c.holder == holder, cursors.c.free_at <= now)
    taking = cursors.update().where(cursors.c.signal == signal, cursors.c.run_id.in_(run_ids), free)
    taken = connection.execute(taking.values(holder=holder, free_at=now + LEASE).returning(*_COLUMNS))
    return [Cursor(*row) for row in taken]


def renew(connection: sa.Connection, held: Collection[Cursor], holder: str) -> None:
    connection.execute(cursors.update().where(_held(held, holder)).values(free_at=datetime.now(UTC) + LEASE))


def release(
    connection: sa.Connection, moved: Collection[Cursor], finished: Collection[Cursor], holder: str
) -> None:
    """Save the cursors and give them up. One that has passed to another holder is left as it is."""
    for each in moved:
        values = {"seq": each.seq, "tracing": each.tracing, "holder": None, "free_at": datetime.now(UTC)}
        connection.execute(cursors.update().where(_held([each], holder)).values(values))
    if finished:
        connection.execute(cursors.delete().where(_held(finished, holder)))


def _held(held: Collection[Cursor], holder: str) -> sa.ColumnElement[bool]:
    """A holder serves one signal, so its name stands for that part of the key."""
    keys = [(each.run_id, each.segment) for each in held]
    ids = cursors.c.run_id.in_([run_id for run_id, _ in keys])
    return sa.and_(ids, _KEY.in_(keys), cursors.c.holder == holder)
