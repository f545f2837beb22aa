"""Removing ended runs. A tree goes whole or not at all, and is judged again while it is locked."""

import asyncio
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from outlast.base.errors import InvalidInput
from outlast.base.records import LONGEST, Record
from outlast.base.text import digest, scrub

from . import objects
from .database import Database
from .holds import LONGEST_HOLD
from .ledger import forget
from .queries import Row
from .schema import blobs, deltas, holds, metadata, runs, tombstones

_BATCH_ROOTS = 100
_BATCH_ENTRIES = 5000
_BATCH_BLOBS = 20
_FACTS = sa.select(runs.c.run_id, runs.c.root_id, runs.c.state, runs.c.ended_at, runs.c.seq)


class Pruned(Record):
    """`removed` has the ids of root runs. `kept` says why each other run that was asked for stays."""

    removed: list[str]
    kept: dict[str, str]


async def prune(
    database: Database, run_ids: Iterable[str] | None, older_than: timedelta | None, *, dry_run: bool
) -> Pruned:
    if run_ids is None and older_than is None:
        raise InvalidInput("Say which runs to prune: give their ids, an age, or both.")
    now = datetime.now(UTC)
    pruning = _Pruning(None if older_than is None else now - min(older_than, 10 * LONGEST), now, dry_run)
    if run_ids is None:
        wanted = await database.read(pruning.old_roots)
    else:
        wanted = list(dict.fromkeys(map(scrub, [run_ids] if isinstance(run_ids, str) else run_ids)))
    verdicts: dict[str, str | None] = {}
    while batch := wanted[len(verdicts) : len(verdicts) + _BATCH_ROOTS]:
        began = time.monotonic()
        verdicts |= await (database.read if dry_run else database.write)(pruning.take, batch)
        if not dry_run and not database.shared:
            # SQLite has no queue for its lock, so a writer in another process needs a gap to find.
            await asyncio.sleep(time.monotonic() - began)
    while not dry_run and await database.write(pruning.sweep):
        pass
    if not dry_run:
        await objects.sweep(database)
    return Pruned(
        removed=[run_id for run_id, reason in verdicts.items() if reason is None],
        kept={run_id: reason for run_id, reason in verdicts.items() if reason},
    )


@dataclass(frozen=True, slots=True)
class _Pruning:
    before: datetime | None
    now: datetime
    dry_run: bool

    def old_roots(self, connection: sa.Connection) -> list[str]:
        query = sa.select(runs.c.run_id).filter_by(root_id=None, state="ended").order_by(runs.c.ended_at)
        return list(connection.scalars(query.where(runs.c.ended_at <= self.before)))

    def take(self, connection: sa.Connection, batch: Sequence[str]) -> dict[str, str | None]:
        """Judge the first of the runs, as many as make a short transaction. None means removed."""
        ids = [run_id for run_id in batch if run_id.isprintable()]
        facts = _FACTS.order_by(runs.c.run_id)
        facts = facts if self.dry_run else facts.with_for_update()
        found = {row.run_id: row for row in connection.execute(facts.where(runs.c.run_id.in_(ids)))}
        below: dict[str, list[Row]] = {}
        for row in connection.execute(facts.where(runs.c.root_id.in_(ids))):
            below.setdefault(row.root_id, []).append(row)
        waiting = holds.select().where(holds.c.needs.in_(ids), holds.c.since > self.now - LONGEST_HOLD)
        held = {row.needs: row.run_id for row in connection.execute(waiting)}
        verdicts: dict[str, str | None] = {}
        removable: list[Row] = []
        for run_id in batch:
            run, members = found.get(run_id), below.get(run_id, [])
            verdicts[run_id] = next(self._objections(run, members, held.get(run_id)), None)
            if run and verdicts[run_id] is None:
                removable += [run, *members]
            if sum(row.seq for row in removable) >= _BATCH_ENTRIES:
                break
        if removable and not self.dry_run:
            _delete(connection, [row.run_id for row in removable])
        return verdicts

    def _objections(self, run: Row | None, members: list[Row], holder: str | None) -> Iterator[str]:
        if run is None:
            yield "There is no such run."
            return
        if run.root_id:
            yield f'It is a sub-agent, and goes only with its root, "{run.root_id}".'
        if run.state != "ended":
            yield "It is live. Cancel it first."
        if self.before and run.ended_at > self.before:
            yield "It ended too recently."
        yield from (f'Its sub-agent "{each.run_id}" is live.' for each in members if each.state != "ended")
        if holder == run.run_id:
            yield "It has been resumed, and is waiting for a worker."
        elif holder:
            yield f'Its fork "{holder}" is waiting for a worker to copy it.'

    def sweep(self, connection: sa.Connection) -> bool:
        """Remove some of what belongs to no run, and say whether there may be more."""
        long_ago = self.now - LONGEST_HOLD
        connection.execute(holds.delete().where(holds.c.since <= long_ago))
        connection.execute(deltas.delete().where(~sa.exists().where(runs.c.run_id == deltas.c.run_id)))
        orphans = sa.select(blobs.c.run_id, blobs.c.digest).where(
            ~sa.exists().where(runs.c.run_id == blobs.c.run_id), blobs.c.stored_at <= long_ago
        )
        keys = [tuple(row) for row in connection.execute(orphans.limit(_BATCH_BLOBS))]
        if keys:
            connection.execute(blobs.delete().where(sa.tuple_(blobs.c.run_id, blobs.c.digest).in_(keys)))
        return len(keys) == _BATCH_BLOBS


def removed_at(connection: sa.Connection, run_id: str) -> float | None:
    """When a run with this id was last removed, in seconds since the epoch."""
    return connection.scalars(sa.select(tombstones.c.removed_at).filter_by(digest=_digest(run_id))).first()


def _digest(run_id: str) -> str:
    return digest(run_id)[:32]


def _delete(connection: sa.Connection, run_ids: list[str]) -> None:
    forget(connection, run_ids)
    digests = list(map(_digest, run_ids))
    connection.execute(tombstones.delete().where(tombstones.c.digest.in_(digests)))
    connection.execute(tombstones.insert(), [{"digest": each, "removed_at": time.time()} for each in digests])
    for table in metadata.tables.values():
        # Each table is cleared by the first column of its key where that names a run, for the index.
        owners = [column for column in (*table.primary_key, *table.c) if column.name in ("run_id", "root_id")]
        if owners:
            connection.execute(table.delete().where(owners[0].in_(run_ids)))
