"""Reading the store. Each function takes a connection, so that it also serves inside a transaction."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice
from typing import Any, TypeVar

import sqlalchemy as sa

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.core.log import entries as e
from outlast.core.protocol.lineage import MAX_DEPTH
from outlast.core.protocol.outcomes import Halt, Own
from outlast.core.protocol.requests import Request
from outlast.core.spending.usage import Cost, add_costs

from . import codec, search
from .blobs import get_blob
from .database import storable
from .prepared import Prepared
from .records import RunInfo
from .schema import entries, identity, labels, requests, runs

Kinds = Collection[str] | None
Labels = Mapping[str, str] | None
# The time and id of the last item on the previous page.
Place = tuple[datetime, str] | None
Row = sa.Row[*tuple[Any, ...]]
S = TypeVar("S", Own, Cost)

_PAGE = 500
_RARE = 0.02
LAST_SEQ = 2**31 - 1
_OPEN = requests.c.closed_seq.is_(None)
# An alias copies every column of its table, which adds up at each start. Subqueries need only these.
_links = sa.table(
    runs.name,
    *(
        sa.column(name, runs.c[name].type)
        for name in ("run_id", "parent_id", "root_id", "agent", "state", "retrying")
    ),
)
_below, _child = _links.alias("below"), _links.alias("child")


def is_stalled(table: sa.FromClause) -> sa.ColumnElement[bool]:
    """A conversation goes on while calls wait, so a waiting run can stall too."""
    return sa.and_(table.c.state.in_(["stalled", "waiting"]), table.c.retrying.is_not(None))


def _below_in(state: str) -> sa.Select[str]:
    """The first of a run's sub-agents, at any depth, that is in the state."""
    above: list[sa.ColumnElement[Any]] = [_below.c.parent_id]
    for up in (_links.alias() for _ in range(MAX_DEPTH - 2)):
        step = sa.select(up.c.parent_id).where(up.c.run_id == above[-1])
        above.append(step.correlate_except(up).scalar_subquery())
    query = sa.select(_below.c.agent).where(
        _below.c.root_id == sa.func.coalesce(runs.c.root_id, runs.c.run_id),
        is_stalled(_below) if state == "stalled" else _below.c.state == state,
        sa.or_(runs.c.root_id.is_(None), runs.c.run_id.in_(above)),
    )
    return query.correlate(runs).order_by(_below.c.run_id).limit(1)


# A run is waiting when any run below it is. For a root, an index has the answer.
_ASKS = sa.or_(
    sa.exists().where(requests.c.root_id == runs.c.run_id, _OPEN),
    sa.and_(runs.c.root_id.is_not(None), _below_in("waiting").exists()),
)
_STALLED_BELOW = _below_in("stalled")
_SLEEPER = sa.case((runs.c.state != "ended", _below_in("sleeping").scalar_subquery()))
_DELEGATES = sa.exists().where(
    _child.c.root_id == _below.c.root_id, _child.c.parent_id == _below.c.run_id, _child.c.state != "ended"
)
# A run sleeps with its sub-agents once none of them has work of its own.
_ASLEEP = sa.and_(
    runs.c.retrying.is_(None), _SLEEPER.is_not(None), ~_below_in("working").where(~_DELEGATES).exists()
)
_WORKING = runs.c.state == "working"
_ABOVE_A_STALL = sa.and_(runs.c.state.in_(["working", "waiting"]), ~is_stalled(runs))
_WHY = sa.case(
    (is_stalled(runs), runs.c.retrying),
    (_ABOVE_A_STALL, _STALLED_BELOW.with_only_columns(_below.c.retrying).scalar_subquery()),
)
_WHOSE = sa.case((_ABOVE_A_STALL, _STALLED_BELOW.with_only_columns(_below.c.agent).scalar_subquery()))
_STATE = sa.case(
    (sa.and_(_WORKING, _ASKS), "waiting"),
    (sa.and_(_WORKING, _STALLED_BELOW.exists()), "stalled"),
    (sa.and_(_WORKING, _ASLEEP), "sleeping"),
    else_=runs.c.state,
)
_INFO = sa.select(
    *(column for column in runs.c if column.name != "state"),
    _STATE.label("state"),
    _WHY.label("why"),
    _WHOSE.label("whose"),
    _SLEEPER.label("sleeper"),
)
_ONE = _INFO.where(runs.c.run_id == sa.bindparam("run"))
_STANDING = _ONE.with_only_columns(runs.c.state, runs.c.segment)


@dataclass(frozen=True, kw_only=True)
class RunFilter:
    """Which runs to list. Sub-agents are listed only under their `root`.

    `search` has words that must all occur in the id, the agent, the task or later messages.
    `ok` lists the ended runs whose `result.ok` is this.

    `before` is the `started_at` of the last run on the previous page. With its id as `before_id`, no run
    that started at the same instant is skipped.
    """

    labels: Labels = None
    agent: str | None = None
    state: str | None = None
    outcome: str | None = None
    search: str | None = None
    before: datetime | None = None
    before_id: str = ""
    root: str | None = None
    ok: bool | None = None


def labelled(run_id: sa.ColumnElement[str], wanted: Labels) -> list[sa.ColumnElement[bool]]:
    if not all(isinstance(part, str) for pair in (wanted or {}).items() for part in pair):
        raise InvalidInput('The keys and values of labels are text, as in {"tenant": "42"}.')
    return [
        run_id.in_(
            sa.select(labels.c.run_id).where(labels.c.key == storable(key), labels.c.value == storable(value))
        )
        for key, value in (wanted or {}).items()
    ]


def store_id(connection: sa.Connection) -> str:
    return str(connection.scalar(identity.select()))


def run_info(connection: sa.Connection, run_id: str) -> RunInfo:
    return _infos(connection, [_one(connection, _ONE, run_id)])[0]


def _one(connection: sa.Connection, query: sa.Executable, run_id: str) -> Row:
    row = connection.execute(query, {"run": run_id}).first() if run_id.isprintable() else None
    if row is None:
        raise RunNotFound(run_id)
    return row


def _listing(wanted: RunFilter) -> sa.Select[*tuple[Any, ...]]:
    """The runs that pass every filter but the search."""
    root = wanted.root and storable(wanted.root)
    query = _INFO.where(runs.c.root_id == root, *labelled(runs.c.run_id, wanted.labels))
    if wanted.state:
        state = storable(wanted.state)
        query = query.where(runs.c.state.in_({state, "working"}), _STATE.in_([state]))
    for name in ("agent", "outcome"):
        if value := getattr(wanted, name):
            query = query.where(runs.c[name] == storable(value))
    if wanted.before:
        place = (wanted.before, storable(wanted.before_id))
        query = query.where(sa.tuple_(runs.c.started_at, runs.c.run_id) < place)
    if wanted.ok is not None:
        query = query.where(runs.c.ok == wanted.ok)
    return query.order_by(runs.c.started_at.desc(), runs.c.run_id.desc())


def list_runs(connection: sa.Connection, wanted: RunFilter, limit: int | None) -> list[RunInfo]:
    if not (terms := search.terms_of(wanted.search)):
        return _infos(connection, connection.execute(_listing(wanted).limit(limit)).all())
    ids = list(islice(_searched(connection, wanted, terms), limit))
    found = run_infos(connection, ids)
    return [found[run_id] for run_id in ids if run_id in found]


def _searched(connection: sa.Connection, wanted: RunFilter, terms: Sequence[str]) -> Iterator[str]:
    """Common words are found among the newest runs. Rare ones narrow a pass over all the others."""
    query = _listing(wanted).with_only_columns(runs.c.run_id, runs.c.started_at)
    newest = connection.execute(query.limit(_PAGE)).all()
    found = search.terms_in(connection, [row.run_id for row in newest], terms)
    yield from (run_id for run_id, has in found.items() if len(has) == len(terms))
    if len(newest) < _PAGE:
        return
    rare = [term for term in terms if sum(term in has for has in found.values()) <= _RARE * _PAGE]
    older = _listing(replace(wanted, before=newest[-1].started_at, before_id=newest[-1].run_id))
    query = older.where(runs.c.run_id.in_(search.candidates(connection, rare or terms)))
    for page in _pages(connection.scalars(query.with_only_columns(runs.c.run_id)).all()):
        found = search.terms_in(connection, page, terms)
        yield from (run_id for run_id, has in found.items() if len(has) == len(terms))


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[at : at + _PAGE] for at in range(0, len(ids), _PAGE))


def run_infos(connection: sa.Connection, run_ids: Collection[str]) -> dict[str, RunInfo]:
    """Those of the runs that the store has."""
    ids = [run_id for run_id in run_ids if run_id.isprintable()]
    rows = [row for page in _pages(ids) for row in connection.execute(_INFO.where(runs.c.run_id.in_(page)))]
    return {info.run_id: info for info in _infos(connection, rows)}


def _infos(connection: sa.Connection, rows: Sequence[Row]) -> list[RunInfo]:
    """A run's row takes in a sub-agent's spend when that stops. Until then it is added here."""
    awaited = [run_id for row in rows for run_id in row.awaited or ()]
    below = run_infos(connection, awaited) if awaited else {}
    infos = []
    for row in rows:
        values = row._asdict()
        if row.whose:
            values["why"] = f"Sub-agent {row.whose}: {row.why}"
        # A run that has not begun, or whose record is damaged, has no figures but its row's.
        own = Own.model_validate(row.own or {**values, "usage": values})
        total = Cost.model_validate({"usage": values, "cost_usd": row.cost_usd})
        for run_id, counted in (row.awaited or {}).items():
            if child := below.get(run_id):
                more = Cost(usage=child.usage, cost_usd=child.cost_usd) - Cost.model_validate(counted)
                own, total = _with(own, more), _with(total, more)
        infos.append(RunInfo.model_validate({**values, **vars(total), "own": own}))
    return infos


def _with(spent: S, more: Cost) -> S:
    return spent.replace(usage=spent.usage + more.usage, cost_usd=add_costs(spent.cost_usd, more.cost_usd))


def entry_at(connection: sa.Connection, run_id: str, seq: int) -> e.Entry | None:
    query = sa.select(entries.c.body).filter_by(run_id=run_id, seq=seq)
    return codec.decode_entry(body) if 0 < seq <= LAST_SEQ and (body := connection.scalar(query)) else None


def whole_result(connection: sa.Connection, run_id: str, result: e.Returned) -> str:
    return (get_blob(connection, run_id, result.parcel) if result.parcel else None) or result.text


def uncut(connection: sa.Connection, run_id: str, entry: e.Entry) -> e.Entry:
    """The entry, with the whole of its text if it is a result that was cut."""
    if isinstance(entry, e.Returned) and entry.parcel:
        return entry.replace(text=whole_result(connection, run_id, entry))
    return entry


def whole_entry(connection: sa.Connection, run_id: str, seq: int) -> e.Entry | None:
    return uncut(connection, run_id, entry) if (entry := entry_at(connection, run_id, seq)) else None


def hash_at(connection: sa.Connection, run_id: str, seq: int) -> str | None:
    return connection.scalars(sa.select(entries.c.hash).filter_by(run_id=run_id, seq=seq)).first()


def of_kinds(kinds: Kinds) -> list[sa.ColumnElement[bool]]:
    return [] if kinds is None else [entries.c.kind.in_([storable(kind) for kind in kinds])]


def read_entries(
    connection: sa.Connection, run_id: str, after: int = 0, kinds: Kinds = None
) -> Iterator[e.Entry]:
    rows = read_rows(connection, run_id, min(max(after, 0), LAST_SEQ), *of_kinds(kinds))
    return (codec.decode_entry(row.body) for row in rows)


def read_rows(
    connection: sa.Connection, run_id: str, after: int, *where: sa.ColumnElement[bool]
) -> Iterator[Row]:
    """The entries as they are stored, in order, a page at a time."""
    query = entries.select().where(entries.c.run_id == run_id, *where).order_by(entries.c.seq).limit(_PAGE)
    while True:
        yield from (rows := connection.execute(query.where(entries.c.seq > after)).all())
        if len(rows) < _PAGE:
            return
        after = rows[-1].seq


def endings(connection: sa.Connection, run_id: str) -> list[e.Ended]:
    """One for each segment that has ended."""
    query = sa.select(entries.c.body).filter_by(run_id=run_id, kind="ended")
    found = [codec.decode(e.Ended, body) for body in connection.scalars(query)]
    return sorted(found, key=lambda ended: ended.seq)


def ending(connection: sa.Connection, run_id: str) -> e.Ended | None:
    """The ending of the run's latest segment."""
    run = _one(connection, _STANDING, run_id)
    found = endings(connection, run_id) if run.state == "ended" else []
    return next((ended for ended in found if ended.segment == run.segment), None)


def open_requests(
    connection: sa.Connection, run_id: str | None, wanted: Labels, limit: int | None, after: Place
) -> list[Request]:
    query = sa.select(requests.c.body).where(_OPEN, *labelled(requests.c.run_id, wanted))
    order = (requests.c.opened_at, requests.c.request_id)
    if after:
        query = query.where(sa.tuple_(*order) > (after[0], storable(after[1])))
    if run_id is not None:
        run_id = storable(run_id)
        query = query.where(sa.or_(requests.c.run_id == run_id, requests.c.root_id == run_id))
    return [codec.decode(Request, body) for body in connection.scalars(query.order_by(*order).limit(limit))]


def count_open_requests(connection: sa.Connection, wanted: Labels = None) -> int:
    query = sa.select(sa.func.count()).where(_OPEN, *labelled(requests.c.run_id, wanted))
    return connection.scalars(query).one()


def find_request(connection: sa.Connection, request_id: str) -> tuple[Request, e.Decided | None] | None:
    """The request, and the decision that closed it."""
    if not request_id.isprintable():
        return None
    closer = sa.and_(entries.c.run_id == requests.c.run_id, entries.c.seq == requests.c.closed_seq)
    query = sa.select(requests.c.body, entries.c.body).select_from(requests.outerjoin(entries, closer))
    if (row := connection.execute(query.where(requests.c.request_id == request_id)).first()) is None:
        return None
    return codec.decode(Request, row[0]), codec.decode(e.Decided, row[1]) if row[1] else None


_STOPPING = Prepared(sa.select(runs.c.run_id, runs.c.segment, runs.c.stop).where(runs.c.stop > ""))


def stop_flags(connection: sa.Connection) -> dict[tuple[str, int], Halt]:
    """The segments that are stopping and have not yet ended."""
    return {(run_id, segment): stop for run_id, segment, stop in _STOPPING.fetch(connection, {})}
