"""Reading the store. Each function takes a connection, so that it also serves inside a transaction."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sa

from outlast.base.errors import RunNotFound
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Halt
from outlast.core.protocol.requests import Request

from .blobs import get_blob
from .database import storable
from .records import RunInfo
from .schema import entries, labels, requests, runs

_PAGE = 500
LAST_SEQ = 2**31 - 1
# A root is waiting when any run of its tree is.
_ASKS = sa.exists().where(requests.c.root_id == runs.c.run_id, requests.c.closed_seq.is_(None))
_STATE = sa.case((sa.and_(runs.c.state == "working", _ASKS), "waiting"), else_=runs.c.state)
_INFO = sa.select(*(column for column in runs.c if column.name != "state"), _STATE.label("state"))
_ONE = _INFO.where(runs.c.run_id == sa.bindparam("run"))


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Which runs to list. Sub-agents are listed only under their `root`.

    `before` is the `started_at` of the last run on the previous page. With its id as `before_id`, no run
    that started at the same instant is skipped.
    """

    labels: Mapping[str, str] | None = None
    agent: str | None = None
    state: str | None = None
    outcome: str | None = None
    search: str | None = None
    before: datetime | None = None
    before_id: str = ""
    root: str | None = None


def labelled(run_id: sa.ColumnElement[str], wanted: Mapping[str, str] | None) -> list[sa.ColumnElement[bool]]:
    return [
        run_id.in_(
            sa.select(labels.c.run_id).where(labels.c.key == storable(key), labels.c.value == storable(value))
        )
        for key, value in (wanted or {}).items()
    ]


def run_info(connection: sa.Connection, run_id: str) -> RunInfo:
    row = connection.execute(_ONE, {"run": run_id}).first() if run_id.isprintable() else None
    if row is None:
        raise RunNotFound(run_id)
    return _info(row)


def list_runs(connection: sa.Connection, wanted: RunFilter, limit: int | None) -> list[RunInfo]:
    root = wanted.root and storable(wanted.root)
    query = _INFO.where(runs.c.root_id == root, *labelled(runs.c.run_id, wanted.labels))
    if wanted.state:
        state = storable(wanted.state)
        query = query.where(runs.c.state.in_({state, "working"}), _STATE.in_([state]))
    for name in ("agent", "outcome"):
        if value := getattr(wanted, name):
            query = query.where(runs.c[name] == storable(value))
    if wanted.search:
        columns, text = (runs.c.task, runs.c.run_id, runs.c.agent), storable(wanted.search)
        query = query.where(sa.or_(*(column.icontains(text, autoescape=True) for column in columns)))
    if wanted.before:
        query = query.where(
            sa.tuple_(runs.c.started_at, runs.c.run_id) < (wanted.before, storable(wanted.before_id))
        )
    query = query.order_by(runs.c.started_at.desc(), runs.c.run_id.desc())
    return [_info(row) for row in connection.execute(query.limit(limit))]


def run_infos(connection: sa.Connection, run_ids: Collection[str]) -> dict[str, RunInfo]:
    """Those of the runs that the store has."""
    ids = [run_id for run_id in run_ids if run_id.isprintable()]
    pages = (_INFO.where(runs.c.run_id.in_(ids[at : at + _PAGE])) for at in range(0, len(ids), _PAGE))
    return {row.run_id: _info(row) for page in pages for row in connection.execute(page)}


def _info(row: sa.Row[*tuple[Any, ...]]) -> RunInfo:
    values = row._asdict()
    return RunInfo.model_validate({**values, "usage": values})


def live_children(connection: sa.Connection, run_id: str) -> list[tuple[str, int]]:
    """The id and segment of each of the run's own sub-agents that has not ended."""
    query = sa.select(runs.c.run_id, runs.c.segment).where(
        runs.c.state != "ended", runs.c.parent_id == run_id
    )
    root_id = run_info(connection, run_id).root_id or run_id
    return [(row.run_id, row.segment) for row in connection.execute(query.where(runs.c.root_id == root_id))]


def entry_at(connection: sa.Connection, run_id: str, seq: int) -> e.Entry | None:
    query = sa.select(entries.c.body).filter_by(run_id=run_id, seq=seq)
    return e.read_entry(body) if 0 < seq <= LAST_SEQ and (body := connection.scalar(query)) else None


def whole_result(connection: sa.Connection, run_id: str, result: e.Returned) -> str:
    return (get_blob(connection, run_id, result.parcel) if result.parcel else None) or result.text


def read_entries(
    connection: sa.Connection, run_id: str, *, after: int = 0, kinds: Collection[str] | None = None
) -> Iterator[e.Entry]:
    return map(e.read_entry, read_bodies(connection, run_id, after=after, kinds=kinds))


def read_bodies(
    connection: sa.Connection, run_id: str, *, after: int = 0, kinds: Collection[str] | None = None
) -> Iterator[str]:
    """The entries' JSON as it is stored, in order, a page at a time."""
    query = sa.select(entries.c.seq, entries.c.body).where(entries.c.run_id == run_id)
    query = query if kinds is None else query.where(entries.c.kind.in_([storable(kind) for kind in kinds]))
    after = min(max(after, 0), LAST_SEQ)
    while True:
        rows = connection.execute(
            query.where(entries.c.seq > after).order_by(entries.c.seq).limit(_PAGE)
        ).all()
        yield from (row.body for row in rows)
        if len(rows) < _PAGE:
            return
        after = rows[-1].seq


def endings(connection: sa.Connection, run_id: str) -> list[e.Ended]:
    query = sa.select(entries.c.body).where(entries.c.run_id == run_id, entries.c.kind == "ended")
    found = [e.Ended.from_stored(body) for body in connection.scalars(query)]
    return sorted(found, key=lambda ended: ended.seq)


def ending(connection: sa.Connection, run_id: str) -> e.Ended | None:
    """The ending of the run's latest segment."""
    info = run_info(connection, run_id)
    found = endings(connection, run_id) if info.state == "ended" else []
    return next((ended for ended in found if ended.segment == info.segment), None)


def open_requests(
    connection: sa.Connection,
    run_id: str | None,
    wanted: Mapping[str, str] | None,
    limit: int | None,
    after: tuple[datetime, str] | None = None,
) -> list[Request]:
    """`after` is the `opened_at` and id of the last request on the previous page."""
    query = sa.select(requests.c.body).where(
        requests.c.closed_seq.is_(None), *labelled(requests.c.run_id, wanted)
    )
    if after:
        query = query.where(
            sa.tuple_(requests.c.opened_at, requests.c.request_id) > (after[0], storable(after[1]))
        )
    if run_id is not None:
        run_id = storable(run_id)
        query = query.where(sa.or_(requests.c.run_id == run_id, requests.c.root_id == run_id))
    bodies = connection.scalars(query.order_by(requests.c.opened_at, requests.c.request_id).limit(limit))
    return [Request.from_stored(body) for body in bodies]


def count_open_requests(connection: sa.Connection, wanted: Mapping[str, str] | None = None) -> int:
    query = sa.select(sa.func.count()).where(requests.c.closed_seq.is_(None))
    return connection.scalars(query.where(*labelled(requests.c.run_id, wanted))).one()


def find_request(connection: sa.Connection, request_id: str) -> tuple[Request, e.Decided | None] | None:
    """The request, and the decision that closed it."""
    if not request_id.isprintable():
        return None
    closer = sa.and_(entries.c.run_id == requests.c.run_id, entries.c.seq == requests.c.closed_seq)
    query = sa.select(requests.c.body, entries.c.body).select_from(requests.outerjoin(entries, closer))
    if (row := connection.execute(query.where(requests.c.request_id == request_id)).first()) is None:
        return None
    return Request.from_stored(row[0]), e.Decided.from_stored(row[1]) if row[1] else None


def stop_flags(connection: sa.Connection) -> dict[tuple[str, int], Halt]:
    """The segments that are stopping and have not yet ended."""
    return {(row.run_id, row.segment): row.stop for row in connection.execute(_STOPPING)}


_STOPPING = sa.select(runs.c.run_id, runs.c.segment, runs.c.stop).where(runs.c.stop > "")
