"""Starting a run's record as a copy of another's. The copy is whole, so it outlives its source.

`read_fork` parses, folds and hashes on a reader. In the transaction, the database copies the rows by itself.
"""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sa

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.core.context.results import IN_DOUBT
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import History
from outlast.core.log.ending import loose_ends
from outlast.core.protocol.lineage import Bounds

from . import codec
from .errors import StoreUnavailable
from .fold import Folded, link
from .holds import pin
from .journal import Transaction
from .queries import hash_at, read_entries, read_rows
from .schema import blobs, entries

_BATCH = 200
_HASH_LENGTH = 64


@dataclass(frozen=True, slots=True)
class Fork:
    """The source's entries up to the end of `turn`, folded and hashed as the new run's. It holds no bodies.

    Attributes:
        source_head: The hash that the last of them has in the source.
        trees, blobs: Those that the entries name.
        later: The checkpoints of that turn which come after them.
    """

    source: str
    turn: int
    source_head: str
    folded: Folded
    hashes: list[str]
    trees: set[str | None]
    blobs: set[str]
    later: list[e.Checkpoint]


def read_fork(connection: sa.Connection, run_id: str, source: str, turn: int) -> Fork:
    folded, source_head, hashes = Folded(run_id), "", []
    trees: set[str | None] = set()
    parcels: set[str] = set()
    for row in read_rows(connection, source, 0):
        entry = codec.decode_entry(row.body)
        over = folded.state and folded.state.turns >= turn and not folded.state.transcript.round
        # A message that answers a question is on record after the result that it gave.
        if over and not (isinstance(entry, e.Steered) and entry.answers):
            break
        folded.take(entry, row.body)
        if isinstance(entry, e.Returned) and entry.parcel:
            parcels.add(entry.parcel)
        if isinstance(entry, e.ModelCalled) and entry.setup:
            parcels.update(entry.setup.parts.values())
        if isinstance(entry, e.Checkpoint | e.Undone):
            trees.update([entry.tree] if isinstance(entry, e.Checkpoint) else [entry.before, entry.after])
        source_head = link(source_head, source, row.body)
        hashes.append(folded.head)
    history = History(read_entries(connection, source, kinds=["checkpoint"]))
    later = [each for each in history.up_to(turn) if each.seq > folded.seq]
    trees |= {each.tree for each in later}
    return Fork(source, turn, source_head, folded, hashes, trees, parcels, later)


def forks_of(connection: sa.Connection, sources: Collection[str]) -> dict[str, str]:
    """Each run that holds a copy of part of one of these, and which. A fork's fork has its entry too."""
    rows = connection.execute(sa.select(entries.c.run_id, entries.c.body).filter_by(kind="forked"))
    found = ((row.run_id, codec.decode(e.Forked, row.body).source) for row in rows)
    return {run_id: source for run_id, source in found if source in sources and run_id not in sources}


def copy_fork(
    tx: Transaction, fork: Fork, bounds: Bounds, prepared: e.Prepared | None, done_later: dict[str, datetime]
) -> None:
    """Give a run that has not begun the fork's entries. `bounds` and `prepared` are the source's latest."""
    source, count = fork.source, len(fork.hashes)
    if pin(tx.connection, source) is None or hash_at(tx.connection, source, count) != fork.source_head:
        raise InvalidInput(str(RunNotFound(source)))
    if fork.folded.seq != count:
        # An earlier try has added to the fold and was rolled back, so the caller must read the source again.
        raise StoreUnavailable(None, None, RuntimeError("the copy of a fork was rolled back"))
    tx.folded = fork.folded
    if (turns := tx.state.turns) != fork.turn:
        raise InvalidInput(f'Run "{source}" has {turns} turns, so it cannot be forked at turn {fork.turn}.')
    _copy_rows(tx, fork)
    tx.append(e.Forked(source=source, source_seq=tx.seq, bounds=bounds, done_later=done_later))
    if prepared and not tx.state.prepared:
        tx.append(prepared)
    tx.put_objects([], list(filter(None, fork.trees)))
    for checkpoint in fork.later:
        tx.append(checkpoint)
    for entry in loose_ends(tx.state):
        tx.append(entry)
    for call in tx.state.transcript.unfinished():
        # The fork has other idempotency keys, so it must not be the one to retry the call.
        tx.answer(call, "interrupted", f"The call was still running when the run was forked. {IN_DOUBT}")


def _copy_rows(tx: Transaction, fork: Fork) -> None:
    run_id, seq = sa.literal(tx.run_id), entries.c.seq
    for done in range(0, len(fork.hashes), _BATCH):
        # A batch's hashes go as one string, from which each row cuts its own.
        batch = fork.hashes[done : done + _BATCH]
        own_hash = sa.func.substr("".join(batch), (seq - done - 1) * _HASH_LENGTH + 1, _HASH_LENGTH)
        rows = sa.select(run_id, seq, entries.c.kind, entries.c.turn, own_hash, entries.c.body)
        rows = rows.where(entries.c.run_id == fork.source, seq.between(done + 1, done + len(batch)))
        tx.connection.execute(entries.insert().from_select(list(entries.c), rows))
    mine = sa.select(blobs.c.digest).where(blobs.c.run_id == tx.run_id)
    theirs = sa.select(run_id, blobs.c.digest, blobs.c.stored_at, blobs.c.data)
    theirs, named = theirs.where(blobs.c.run_id == fork.source, blobs.c.digest.not_in(mine)), list(fork.blobs)
    for done in range(0, len(named), _BATCH):
        some = theirs.where(blobs.c.digest.in_(named[done : done + _BATCH]))
        tx.connection.execute(blobs.insert().from_select(list(blobs.c), some))
