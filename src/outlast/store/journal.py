"""Writing to a run: one transaction at a time, on the state that its entries add up to."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, Protocol, TypeVar

import sqlalchemy as sa

from outlast.base.errors import RunNotFound, UnreadableRecord
from outlast.base.media import Media, positions_shown
from outlast.base.records import Record
from outlast.base.text import clip, digest
from outlast.core.context.results import MAX_RESULT, excerpt
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.requests import Request

from . import projection, queries, schema
from .blobs import put_blob
from .database import Database, insert_new
from .deltas import drop_deltas
from .errors import DamagedRecord, StepConflict
from .tree import Share, Tree

T = TypeVar("T")
M = TypeVar("M", bound=Record)
E = TypeVar("E", bound=e.Entry)

_BATCH = 500
_EXCERPT = 20 * 1024
_runs, _entries, _steps = schema.runs, schema.entries, schema.steps
_RUN = sa.bindparam("run", type_=sa.Text)
_LOCK = sa.select(_runs.c.seq, _runs.c.head).where(_runs.c.run_id == _RUN).with_for_update(key_share=True)
_UPDATE = _runs.update().where(_runs.c.run_id == _RUN)
_APPEND = _entries.insert()
_RECORD = _steps.insert()
_RECORDED = sa.select(_steps.c.input, _steps.c.result).where(
    _steps.c.run_id == _RUN,
    _steps.c.segment == sa.bindparam("segment"),
    _steps.c.step == sa.bindparam("step"),
)
_PAGE = (
    sa.select(_entries.c.body)
    .where(_entries.c.run_id == _RUN, _entries.c.seq > sa.bindparam("after"))
    .order_by(_entries.c.seq)
    .limit(500)
)


@dataclass(frozen=True, slots=True)
class StepKey:
    """Where a step is journalled. `input` is a digest of what it was asked to do."""

    segment: int
    step: str
    input: str


def link(head: str, run_id: str, body: str) -> str:
    """The hash of an entry, which covers every entry before it."""
    return digest(head, run_id, body)


def stored_kind(entry: e.Entry) -> str:
    return str(entry.stored.get("kind")) if isinstance(entry, e.Unknown) else entry.kind


@dataclass(slots=True)
class Folded:
    """A run's state as of entry `seq`.

    Attributes:
        row: Its projection, when this process last wrote it.
        unreadable: The entry at which `state` stopped following, since only a later release can read it.
    """

    run_id: str
    seq: int = 0
    head: str = ""
    state: RunState | None = None
    row: dict[str, Any] = field(default_factory=dict)
    unreadable: int | None = None

    def take(self, entry: e.Entry, body: str) -> None:
        self.seq, self.head = entry.seq, link(self.head, self.run_id, body)
        if self.unreadable or (isinstance(entry, e.Unknown) and not entry.can_be_skipped):
            self.unreadable = self.unreadable or entry.seq
        elif self.state:
            self.state.apply(entry)
        elif isinstance(entry, e.Started):
            self.state = RunState.begin(self.run_id, entry)

    def catch_up(self, connection: sa.Connection, seq: int) -> None:
        self.row = {}
        while self.seq < seq:
            bodies = connection.scalars(_PAGE, {"run": self.run_id, "after": self.seq}).all()
            if not bodies:
                raise DamagedRecord(self.run_id)
            for body in bodies[: seq - self.seq]:
                self.take(e.read_entry(body), body)


class Observer(Protocol):
    def started(self, tx: "Transaction", entry: e.Started) -> None:
        """Called inside the transaction that opens a segment."""

    def committed(self, run_id: str) -> None:
        """Called on the event loop after a transaction on the run."""


class Transaction:
    """Exclusive access to one run. All that is done here is committed together or not at all."""

    def __init__(self, connection: sa.Connection, folded: Folded) -> None:
        self.connection = connection
        self.run_id = folded.run_id
        self.now = datetime.now(UTC)
        self.opened: e.Started | None = None
        self._folded = folded
        self._rows: list[dict[str, Any]] = []

    @property
    def begun(self) -> bool:
        return self._folded.state is not None

    @property
    def state(self) -> RunState:
        if self._folded.state is None:
            raise RunNotFound(self.run_id)
        return self._folded.state

    @property
    def seq(self) -> int:
        return self._folded.seq

    @property
    def tree(self) -> Tree | None:
        root_id = self._folded.state and self._folded.state.root_id
        return Tree(self.connection, root_id) if root_id else None

    def append(self, entry: E) -> E:
        turn = self._folded.state.turn_of(entry) if self._folded.state else 0
        stamped: E = entry.replace(seq=self.seq + 1, at=self.now, turn=turn)  # type: ignore[assignment]
        self.copy(stamped, stamped.model_dump_json())
        projection.note(self.connection, self.state, stamped)
        if isinstance(stamped, e.Started):
            self.opened = stamped
        return stamped

    def copy(self, entry: e.Entry, body: str) -> None:
        """Add an entry with exactly this JSON, without projecting it."""
        folded = self._folded
        folded.take(entry, body)
        row = {
            "seq": entry.seq,
            "kind": stored_kind(entry),
            "turn": entry.turn,
            "hash": folded.head,
            "body": body,
        }
        if len(self._rows) == _BATCH:
            self._write_rows()
        self._rows.append({"run_id": self.run_id, **row})

    def answer(
        self,
        call: OpenCall,
        status: e.CallStatus,
        text: str,
        *,
        blocked_send: bool = False,
        media: tuple[Media, ...] = (),
    ) -> None:
        """Give a call its result. A long one is stored whole, and the model sees its two ends."""
        parcel = None
        if len(text) > MAX_RESULT // 4 and len(text.encode()) > MAX_RESULT:
            parcel, text = (
                put_blob(self.connection, self.run_id, text),
                excerpt(text, _EXCERPT, self.seq + 1),
            )
        result = e.Returned(
            call=call.number,
            tool=clip(call.call.name, 80),
            status=status,
            text=text,
            parcel=parcel,
            media=media,
            shown=positions_shown(media) if media else None,
            untrusted=call.untrusted,
            blocked_send=blocked_send,
        )
        self.append(result)

    def recorded(self, key: StepKey, returns: type[M]) -> M | None:
        """The step's result, if an attempt has committed one."""
        where = {"run": self.run_id, "segment": key.segment, "step": key.step}
        if (row := self.connection.execute(_RECORDED, where).first()) is None:
            return None
        if row.input != key.input:
            raise StepConflict(f'Step {key.step} of run "{self.run_id}" is on record with another input.')
        return returns.from_stored(row.result)

    def record(self, key: StepKey, result: M) -> M:
        row = {"segment": key.segment, "step": key.step, "input": key.input}
        text = result.model_dump_json(exclude_defaults=True)
        self.connection.execute(_RECORD, {"run_id": self.run_id, **row, "result": text})
        return result

    def drop_deltas(self) -> None:
        drop_deltas(self.connection, self.run_id)

    def request(self, request_id: str) -> tuple[Request, e.Decided | None] | None:
        """A request of any run, open or not, with the decision that closed it."""
        self.flush()
        return queries.find_request(self.connection, request_id)

    def endings(self) -> list[e.Ended]:
        return queries.endings(self.connection, self.run_id)

    def count_open_requests(self) -> int:
        """Of all runs."""
        return queries.count_open_requests(self.connection)

    def add_subagent(self, limit: int) -> bool:
        """Count one more sub-agent in the run's tree, unless that has had `limit`."""
        tree = Tree(self.connection, self.state.root_id or self.run_id)
        return tree.add_member(self.state.root_segment, limit)

    def take_tree_taint(self) -> None:
        if (tree := self.tree) and not self.state.segment.ended and not self.state.taint.armed:
            taint = tree.taint() | self.state.taint
            if taint != self.state.taint:
                self.append(e.Tainted(taint=taint))

    def flush(self) -> None:
        if not self._rows:
            return
        folded, state = self._folded, self.state
        self._write_rows()
        row = projection.run_row(state)
        changed = {name: value for name, value in row.items() if folded.row.get(name, ...) != value}
        self.connection.execute(
            _UPDATE, {"run": self.run_id, "seq": folded.seq, "head": folded.head, **changed}
        )
        if tree := self.tree:
            row["taint"], row["share"] = (
                state.taint,
                Share.of(state) if state.tree_budget.caps_spend else None,
            )
            if row["taint"] != folded.row.get("taint"):
                tree.raise_taint(state.taint)
            if row["share"] and row["share"] != folded.row.get("share"):
                tree.set_share(self.run_id, state.root_segment, row["share"])
        folded.row = row

    def _write_rows(self) -> None:
        self.connection.execute(_APPEND, self._rows)
        self._rows = []


class Journal:
    """Hands out transactions, and keeps recent runs folded so that a step reads only what is new."""

    def __init__(self, database: Database, *, max_runs: int = 1000, max_bytes: int = 256 << 20) -> None:
        self.observers: list[Observer] = []
        self._database = database
        self._max_runs, self._max_bytes = max_runs, max_bytes
        self._kept: OrderedDict[str, tuple[Folded, int]] = OrderedDict()
        self._bytes = 0
        self._lock = threading.Lock()

    async def transact(self, run_id: str, function: Callable[[Transaction], T], *, create: bool = False) -> T:
        """Call the function with the run locked. With `create`, the run need not exist."""

        def run(connection: sa.Connection) -> T:
            if not run_id.isprintable():
                raise RunNotFound(run_id)
            if create:
                insert_new(connection, _runs, [projection.queued_row(run_id)])
            if (row := connection.execute(_LOCK, {"run": run_id}).first()) is None:
                raise RunNotFound(run_id)
            folded = self._fold(connection, run_id, row.seq, row.head)
            transaction = Transaction(connection, folded)
            transaction.take_tree_taint()
            result = function(transaction)
            transaction.flush()
            if transaction.opened:
                for observer in tuple(self.observers):
                    observer.started(transaction, transaction.opened)
            self._keep(folded)
            return result

        result = await self._database.write(run)
        for observer in self.observers:
            observer.committed(run_id)
        return result

    async def peek(self, run_id: str, function: Callable[[RunState], T]) -> T:
        """Apply a quick function to the state that this process last saw, at no cost if it has one.

        That state may be behind the store, so a later transaction must check whatever it relies on.
        """
        with self._lock:
            if (kept := self._kept.get(run_id)) and kept[0].state:
                return function(kept[0].state)
        return await self.transact(run_id, lambda tx: function(tx.state))

    def _fold(self, connection: sa.Connection, run_id: str, seq: int, head: str) -> Folded:
        # A kept state that is ahead of the store or on another chain comes from a failed commit.
        kept = self._take(run_id)
        if kept and kept.head == head:
            return kept
        if kept and kept.seq < seq and _hash_at(connection, run_id, kept.seq) == kept.head:
            folded = kept
        else:
            folded = Folded(run_id)
        folded.catch_up(connection, seq)
        if folded.head != head:
            raise DamagedRecord(run_id)
        if folded.unreadable:
            raise UnreadableRecord(f'entry {folded.unreadable} of run "{run_id}"')
        return folded

    def _take(self, run_id: str) -> Folded | None:
        with self._lock:
            folded, size = self._kept.pop(run_id, (None, 0))
            self._bytes -= size
            return folded

    def _keep(self, folded: Folded) -> None:
        if folded.state is None or folded.state.segment.ended:
            return
        with self._lock:
            self._kept[folded.run_id] = (folded, folded.state.transcript.size)
            self._bytes += folded.state.transcript.size
            while len(self._kept) > self._max_runs or (self._bytes > self._max_bytes and len(self._kept) > 1):
                self._bytes -= self._kept.popitem(last=False)[1][1]


def _hash_at(connection: sa.Connection, run_id: str, seq: int) -> str | None:
    query = sa.select(_entries.c.hash).where(_entries.c.run_id == run_id, _entries.c.seq == seq)
    found: str | None = connection.scalar(query)
    return found
