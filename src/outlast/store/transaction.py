"""What can be done to a run while it is locked."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Any, TypeVar

import sqlalchemy as sa

from outlast.base.errors import RunNotFound
from outlast.base.media import Media, positions_shown
from outlast.base.records import Record
from outlast.base.text import clip, digest
from outlast.core.context.file_versions import FileUse
from outlast.core.context.results import MAX_RESULT, excerpt
from outlast.core.context.sandbox import SandboxState
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.requests import Request
from outlast.core.protocol.signals import Ack, Signed

from . import codec, cursors, ledger, objects, projection, queries, schema
from .blobs import put_blob
from .cursors import Cursor
from .deltas import drop_deltas
from .errors import StepConflict
from .fold import Folded
from .prepared import Prepared, Rows
from .tree import Share, Tree

M = TypeVar("M", bound=Record)
E = TypeVar("E", bound=e.Entry)

_BATCH = 500
_EXCERPT = 20 * 1024
_runs, _entries, _steps = schema.runs, schema.entries, schema.steps
_RUN = sa.bindparam("run", type_=sa.Text)
_UPDATE = Prepared(_runs.update().where(_runs.c.run_id == _RUN))
_APPEND = Prepared(_entries.insert())
_RECORD = Prepared(_steps.insert())
_RECORDED = Prepared(
    sa.select(_steps.c.input, _steps.c.result).where(
        _steps.c.run_id == _RUN,
        _steps.c.segment == sa.bindparam("segment"),
        _steps.c.step == sa.bindparam("step"),
    )
)


@dataclass(frozen=True, slots=True)
class StepKey:
    """Where a step is journalled. `input` is a digest of what it was asked to do."""

    segment: int
    step: str
    input: str


def _signal_key(signal_id: str) -> StepKey:
    return StepKey(0, f"i{digest(signal_id)}", "")


class Transaction:
    """Exclusive access to one run. All that is done here is committed together or not at all."""

    def __init__(self, connection: sa.Connection, folded: Folded, steps: dict[tuple[int, str], Rows]) -> None:
        self.connection = connection
        self.run_id = folded.run_id
        self.now = datetime.now(UTC)
        self.opened: e.Started | None = None
        self.folded = folded
        self._steps = steps
        self._rows: list[dict[str, Any]] = []

    @property
    def begun(self) -> bool:
        return self.folded.state is not None

    @property
    def state(self) -> RunState:
        if self.folded.state is None:
            raise RunNotFound(self.run_id)
        return self.folded.state

    @property
    def seq(self) -> int:
        return self.folded.seq

    @property
    def tree(self) -> Tree | None:
        root_id = self.folded.state and self.folded.state.root_id
        return Tree(self.connection, root_id) if root_id else None

    def append(self, entry: E) -> E:
        turn = self.folded.state.turn_of(entry) if self.folded.state else 0
        stamped: E = entry.replace(seq=self.seq + 1, at=self.now, turn=turn)  # type: ignore[assignment]
        if self.folded.state:
            ledger.note(self.connection, self.folded.state, stamped)
        self.folded.take(stamped, body := codec.encode(stamped))
        if len(self._rows) == _BATCH:
            self._write_rows()
        row = {"seq": self.seq, "kind": entry.kind, "turn": turn, "hash": self.folded.head, "body": body}
        self._rows.append({"run_id": self.run_id, **row})
        projection.note(self.connection, self.state, stamped)
        if isinstance(stamped, e.Started):
            self.opened = stamped
        return stamped

    def answer(
        self,
        call: OpenCall,
        status: e.CallStatus,
        text: str,
        *,
        blocked_send: bool = False,
        media: tuple[Media, ...] = (),
        files: Mapping[str, FileUse] | None = None,
        sandbox: SandboxState | None = None,
        loads: tuple[str, ...] = (),
    ) -> None:
        """Give a call its result. A long one is stored whole, and the model sees its two ends."""
        blob = None
        if len(text) > MAX_RESULT // 4 and len(text.encode()) > MAX_RESULT:
            blob, text = put_blob(self.connection, self.run_id, text), excerpt(text, _EXCERPT, self.seq + 1)
        result = e.Returned(
            call=call.number,
            tool=clip(call.call.name, 80),
            status=status,
            text=text,
            parcel=blob,
            media=media,
            shown=positions_shown(media) if media else None,
            untrusted=call.untrusted,
            blocked_send=blocked_send,
            files=dict(files or {}),
            sandbox=sandbox,
            loads=tuple(name for name in loads if name not in self.state.loaded_tools),
        )
        self.append(result)

    def recorded(self, key: StepKey, returns: type[M]) -> M | None:
        """The step's result, if an attempt has committed one."""
        where = {"run": self.run_id, "segment": key.segment, "step": key.step}
        if (rows := self._steps.get((key.segment, key.step))) is None:
            rows = _RECORDED.fetch(self.connection, where)
        if not rows:
            return None
        asked, result = rows[0]
        if asked != key.input:
            raise StepConflict(f'Step {key.step} of run "{self.run_id}" is on record with another input.')
        return codec.decode(returns, result)

    def record(self, key: StepKey, result: M) -> M:
        row = {"segment": key.segment, "step": key.step, "input": key.input}
        text = codec.encode(result, defaults=False)
        _RECORD.send(self.connection, [{"run_id": self.run_id, **row, "result": text}])
        self._steps.pop((key.segment, key.step), None)
        return result

    def answer_to(self, given: Signed) -> Ack | None:
        """What the run answered when it first had this signal's id, in any segment."""
        return self.recorded(_signal_key(given.signal_id), Ack) if given.signal_id else None

    def keep_answer(self, given: Signed, ack: Ack) -> Ack:
        return self.record(_signal_key(given.signal_id), ack) if given.signal_id else ack

    def put_text(self, text: str) -> None:
        """Keep a text with the run, under its digest."""
        put_blob(self.connection, self.run_id, text)

    def put_objects(self, batch: Sequence[objects.Packed], pinned: Collection[str]) -> None:
        objects.put(self.connection, self.run_id, batch, pinned)

    def drop_deltas(self) -> None:
        drop_deltas(self.connection, self.run_id)

    def request(self, request_id: str) -> tuple[Request, e.Decided | None] | None:
        """A request of any run, open or not, with the decision that closed it."""
        self.flush()
        return queries.find_request(self.connection, request_id)

    def result(self, seq: int) -> e.Returned | None:
        self.flush()
        return (
            entry
            if isinstance(entry := queries.entry_at(self.connection, self.run_id, seq), e.Returned)
            else None
        )

    def endings(self) -> list[e.Ended]:
        return queries.endings(self.connection, self.run_id)

    def is_live(self, run_id: str) -> bool:
        """Of another run."""
        found = queries.run_infos(self.connection, [run_id]).get(run_id)
        return found is not None and found.state != "ended"

    def count_open_requests(self) -> int:
        """Of all runs."""
        return queries.count_open_requests(self.connection)

    def store_id(self) -> str:
        return queries.store_id(self.connection)

    def spawns(self, run_id: str) -> list[e.Spawned]:
        """The entries with which a run began its sub-agents."""
        found = queries.read_entries(self.connection, run_id, kinds=["spawn"])
        return [entry for entry in found if isinstance(entry, e.Spawned)]

    def cursors(self, run_id: str) -> list[Cursor]:
        return cursors.current(self.connection, run_id)

    def add_cursors(self, new: Iterable[Cursor]) -> None:
        cursors.add(self.connection, new)

    def add_subagent(self, limit: int) -> bool:
        """Count one more sub-agent in the run's tree, unless that has had `limit`."""
        tree = Tree(self.connection, self.state.root_id or self.run_id)
        return tree.add_member(self.state.root_segment, limit)

    def used_under(self, label: str, since: date) -> Share:
        """By all runs with this one's value of the label. None can draw until this transaction ends."""
        return ledger.used(self.connection, label, self.state.segment.started.labels[label], since, self.now)

    def take_tree_taint(self) -> None:
        if (tree := self.tree) and not self.state.segment.ended and not self.state.taint.armed:
            taint = tree.taint() | self.state.taint
            if taint != self.state.taint:
                self.append(e.Tainted(taint=taint))

    def flush(self) -> None:
        if not self._rows:
            return
        folded, state = self.folded, self.state
        self._write_rows()
        row = projection.run_row(state)
        changed = {name: value for name, value in row.items() if folded.row.get(name, ...) != value}
        changed.update(run=self.run_id, seq=folded.seq, head=folded.head)
        _UPDATE.send(self.connection, [changed])
        if tree := self.tree:
            row["taint"] = state.taint
            row["share"] = Share.of(state) if state.tree_budget.caps_spend else None
            if row["taint"] != folded.row.get("taint"):
                tree.raise_taint(state.taint)
            if row["share"] and row["share"] != folded.row.get("share"):
                tree.set_share(self.run_id, state.root_segment, row["share"])
        folded.row = row

    def _write_rows(self) -> None:
        _APPEND.send(self.connection, self._rows)
        self._rows = []
