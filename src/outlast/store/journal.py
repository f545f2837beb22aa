"""Writing to a run: one transaction at a time, on the state that its entries add up to."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, TypeVar
from weakref import WeakValueDictionary

import sqlalchemy as sa

from outlast.base.errors import RunNotFound
from outlast.core.log import entries as e
from outlast.core.log.state import RunState

from . import projection, queries, schema
from .database import Database, insert_new
from .fold import FoldCache, Folded
from .prepared import Prepared, Rows
from .transaction import StepKey, Transaction

__all__ = ["Journal", "Observer", "StepKey", "Transaction"]

T = TypeVar("T")

# A transaction folds at most this many entries while it holds the write lock.
_MAX_BEHIND = 100
_runs, _steps = schema.runs, schema.steps
_THE_RUN = _runs.c.run_id == sa.bindparam("run", type_=sa.Text)
_LOCK = Prepared(sa.select(_runs.c.seq).where(_THE_RUN).with_for_update(key_share=True))
# It is a statement of its own, so that it sees what the lock's last holder has recorded. It locks too,
# for a run that has come to be since.
_LOOK = Prepared(
    sa.select(_runs.c.seq, _runs.c.head, _steps.c.input, _steps.c.result)
    .outerjoin_from(
        _runs,
        _steps,
        (_steps.c.run_id == _runs.c.run_id)
        & (_steps.c.segment == sa.bindparam("segment"))
        & (_steps.c.step == sa.bindparam("step")),
    )
    .where(_THE_RUN)
    .with_for_update(key_share=True, of=_runs)
)


class Observer(Protocol):
    def started(self, tx: Transaction, entry: e.Started) -> None:
        """Called inside the transaction that opens a segment."""

    def committed(self, run_id: str) -> None:
        """Called on the event loop after a transaction on the run."""


@dataclass
class _FarBehind(Exception):
    """The fold lacks too many entries, up to `seq`, to take them under the write lock."""

    folded: Folded
    seq: int
    head: str


class Journal:
    """Hands out transactions, and keeps recent runs folded so that a step reads only what is new."""

    def __init__(self, database: Database) -> None:
        self.observers: list[Observer] = []
        self._database, self._folds = database, FoldCache()
        self._catching_up: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()

    async def transact(
        self,
        run_id: str,
        function: Callable[[Transaction], T],
        *,
        create: bool = False,
        step: tuple[int, str] = (0, ""),
    ) -> T:
        """Call the function with the run locked. With `create`, the run need not exist.

        `step` is the segment and name of one that the function may look up, and comes at no further cost.
        """

        def run(connection: sa.Connection, caught_up: Folded | None = None) -> T:
            if not run_id.isprintable():
                raise RunNotFound(run_id)
            if create:
                insert_new(connection, _runs, [projection.queued_row(run_id)])
            if self._database.shared:
                _LOCK.send(connection, [{"run": run_id}])
            if not (rows := _LOOK.fetch(connection, {"run": run_id, "segment": step[0], "step": step[1]})):
                raise RunNotFound(run_id)
            seq, head, *recorded = rows[0]
            folded = _up_to_date(connection, caught_up or self._folds.take(run_id), seq, head)
            known: dict[tuple[int, str], Rows] = {step: [] if recorded[0] is None else [recorded]}
            return self._call(function, Transaction(connection, folded, known))

        try:
            result = await self._database.write(run)
        except _FarBehind as behind:
            self._folds.keep(behind.folded)
            result = await self._catch_up_and_write(run_id, run)
        for observer in self.observers:
            observer.committed(run_id)
        return result

    async def peek(self, run_id: str, function: Callable[[RunState], T], *, head: str | None = None) -> T:
        """Apply a quick function to the state that this process last saw, at no cost if it has one.

        That state may be behind the store, so a later transaction must check whatever it relies on.
        With a `head` that was just read from the store, it is at least that new.
        """
        with self._folds.lock:
            if (
                (kept := self._folds.kept.get(run_id))
                and head in (None, kept[0].head)
                and (state := kept[0].state)
                and not state.segment.ended
            ):
                return function(state)
        return await self.transact(run_id, lambda tx: function(tx.state))

    async def _catch_up_and_write(self, run_id: str, run: Callable[[sa.Connection, Folded | None], T]) -> T:
        """Fold on a reader, outside the write lock. Callers queue, so that one fold serves them all."""
        folded = None
        async with self._catching_up.setdefault((asyncio.get_running_loop(), run_id), asyncio.Lock()):
            while True:
                try:
                    return await self._database.write(run, folded)
                except _FarBehind as behind:
                    folded = behind.folded
                    await self._database.read(folded.catch_up, behind.seq, behind.head)

    def _call(self, function: Callable[[Transaction], T], tx: Transaction) -> T:
        seq = tx.seq
        try:
            tx.take_tree_taint()
            result = function(tx)
            tx.flush()
            if tx.opened:
                for observer in tuple(self.observers):
                    observer.started(tx, tx.opened)
        except BaseException:
            if tx.seq == seq:
                self._folds.keep(tx.folded)
            raise
        # An ended run is kept only if it is a conversation, or is still being read and is slow to fold.
        if tx.begun and (not tx.state.segment.ended or tx.state.message_ids or tx.seq == seq > _MAX_BEHIND):
            self._folds.keep(tx.folded)
        return result


def _up_to_date(connection: sa.Connection, folded: Folded, seq: int, head: str) -> Folded:
    if folded.head == head:
        return folded
    # A fold that is ahead of the store or on another chain comes from a failed commit.
    if folded.seq and (
        folded.seq >= seq or queries.hash_at(connection, folded.run_id, folded.seq) != folded.head
    ):
        folded = Folded(folded.run_id)
    if seq - folded.seq > _MAX_BEHIND:
        raise _FarBehind(folded, seq, head)
    folded.catch_up(connection, seq, head)
    return folded
