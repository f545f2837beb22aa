"""Starting a run's record as a copy of another's. The copy is whole, so it outlives its source."""

import sqlalchemy as sa

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.core.context.results import IN_DOUBT
from outlast.core.log import entries as e
from outlast.core.log.ending import loose_ends
from outlast.core.protocol.lineage import Bounds

from .holds import pin
from .journal import Transaction
from .queries import read_bodies
from .schema import parcels


def copy_until(tx: Transaction, source: str, turn: int, bounds: Bounds, prepared: e.Prepared | None) -> None:
    """Copy the source's entries up to the end of the turn. `bounds` and `prepared` are its latest."""
    if pin(tx.connection, source) is None:
        raise InvalidInput(str(RunNotFound(source)))
    for body in read_bodies(tx.connection, source):
        if tx.begun and tx.state.turns >= turn and not tx.state.transcript.calls:
            break
        tx.copy(e.read_entry(body), body)
    if tx.state.turns != turn:
        raise InvalidInput(
            f'Run "{source}" has {tx.state.turns} turns, so it cannot be forked at turn {turn}.'
        )
    tx.append(e.Forked(source=source, source_seq=tx.seq, bounds=bounds))
    if prepared and not tx.state.prepared:
        tx.append(prepared)
    for entry in loose_ends(tx.state):
        tx.append(entry)
    for call in tx.state.transcript.unfinished():
        # The fork has other idempotency keys, so it must not be the one to retry the call.
        tx.answer(call, "interrupted", f"The call was still running when the run was forked. {IN_DOUBT}")
    theirs = sa.select(sa.literal(tx.run_id), parcels.c.digest, parcels.c.stored_at, parcels.c.data).where(
        parcels.c.run_id == source
    )
    mine = sa.select(parcels.c.digest).where(parcels.c.run_id == tx.run_id)
    tx.connection.execute(
        parcels.insert().from_select(list(parcels.c), theirs.where(parcels.c.digest.not_in(mine)))
    )
