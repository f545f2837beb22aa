"""Reading the store. Each function takes a connection, so that it also serves inside a transaction."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.core import entries as e
from outlast.core.errors import RunNotFound
from outlast.core.requests import Request
from outlast.core.usage import Usage

from .records import RunInfo
from .schema import entries, labels, requests, runs

_PAGE = 500


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Which runs to list. `before` is the `started_at` of the last run on the previous page."""

    labels: Mapping[str, str] | None = None
    agent: str | None = None
    state: str | None = None
    outcome: str | None = None
    search: str | None = None
    before: datetime | None = None


def labelled(run_id: sa.ColumnElement[str], wanted: Mapping[str, str] | None) -> list[sa.ColumnElement[bool]]:
    return [
        run_id.in_(sa.select(labels.c.run_id).where(labels.c.key == key, labels.c.value == value))
        for key, value in (wanted or {}).items()
    ]


def run_info(connection: sa.Connection, run_id: str) -> RunInfo:
    row = (
        connection.execute(runs.select().where(runs.c.run_id == run_id)).first()
        if run_id.isprintable()
        else None
    )
    if row is None:
        raise RunNotFound(run_id)
    return _info(row)


def list_runs(connection: sa.Connection, wanted: RunFilter, limit: int | None) -> list[RunInfo]:
    query = runs.select().where(*labelled(runs.c.run_id, wanted.labels))
    for name in ("agent", "state", "outcome"):
        if value := getattr(wanted, name):
            query = query.where(runs.c[name] == value)
    if wanted.search:
        columns = (runs.c.task, runs.c.run_id, runs.c.agent)
        query = query.where(sa.or_(*(column.icontains(wanted.search, autoescape=True) for column in columns)))
    if wanted.before:
        query = query.where(runs.c.started_at < wanted.before)
    return [_info(row) for row in connection.execute(query.order_by(runs.c.started_at.desc()).limit(limit))]


def _info(row: sa.Row[Any]) -> RunInfo:
    values = row._asdict()
    return RunInfo(**values, usage=Usage(**values))


def read_entries(
    connection: sa.Connection, run_id: str, *, after: int = 0, kinds: Collection[str] | None = None
) -> Iterator[e.Entry]:
    """In order, a page at a time."""
    query = sa.select(entries.c.seq, entries.c.body).where(entries.c.run_id == run_id)
    query = query if kinds is None else query.where(entries.c.kind.in_(kinds))
    while True:
        rows = connection.execute(
            query.where(entries.c.seq > after).order_by(entries.c.seq).limit(_PAGE)
        ).all()
        yield from (e.read_entry(row.body) for row in rows)
        if len(rows) < _PAGE:
            return
        after = rows[-1].seq


def endings(connection: sa.Connection, run_id: str) -> list[e.Ended]:
    query = sa.select(entries.c.body).where(entries.c.run_id == run_id, entries.c.kind == "ended")
    found = [e.Ended.model_validate_json(body) for body in connection.scalars(query)]
    return sorted(found, key=lambda ended: ended.seq)


def ending(connection: sa.Connection, run_id: str) -> e.Ended | None:
    """The ending of the run's latest segment."""
    info = run_info(connection, run_id)
    found = endings(connection, run_id) if info.state == "ended" else []
    return next((ended for ended in found if ended.segment == info.segment), None)


def open_requests(
    connection: sa.Connection, run_id: str | None, wanted: Mapping[str, str] | None, limit: int | None
) -> list[Request]:
    query = sa.select(requests.c.body).where(
        requests.c.closed_seq.is_(None), *labelled(requests.c.run_id, wanted)
    )
    query = query if run_id is None else query.where(requests.c.run_id == run_id)
    bodies = connection.scalars(query.order_by(requests.c.opened_at, requests.c.request_id).limit(limit))
    return [Request.model_validate_json(body) for body in bodies]


def count_open_requests(connection: sa.Connection) -> int:
    return connection.scalars(sa.select(sa.func.count()).where(requests.c.closed_seq.is_(None))).one()


def find_request(connection: sa.Connection, request_id: str) -> tuple[Request, e.Decided | None] | None:
    """The request, and the decision that closed it."""
    if not request_id.isprintable():
        return None
    closer = sa.and_(entries.c.run_id == requests.c.run_id, entries.c.seq == requests.c.closed_seq)
    query = sa.select(requests.c.body, entries.c.body).select_from(requests.outerjoin(entries, closer))
    if (row := connection.execute(query.where(requests.c.request_id == request_id)).first()) is None:
        return None
    return Request.model_validate_json(row[0]), e.Decided.model_validate_json(row[1]) if row[1] else None


def stop_flags(connection: sa.Connection) -> dict[tuple[str, int], e.Halt]:
    """The segments that are stopping and have not yet ended."""
    return {(row.run_id, row.segment): row.stop for row in connection.execute(_STOPPING)}


_STOPPING = sa.select(runs.c.run_id, runs.c.segment, runs.c.stop).where(runs.c.stop > "")
