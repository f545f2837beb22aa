"""Closing what a run has open, and ending it."""

import asyncio
import os
from pathlib import Path

from outlast import settings
from outlast.base.errors import RunNotFound
from outlast.core.log import entries as e
from outlast.core.log.ending import ending, loose_ends, lost, observations
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.lineage import Bounds, report
from outlast.core.protocol.outcomes import Error, StopCause

from . import projection, queries
from .deltas import read_deltas
from .journal import Journal, Transaction
from .records import RunInfo

_UNSEEN = "The sub-agent has ended, and its answer is withheld, since the hooks could not be run on it."


def end(tx: Transaction, cause: StopCause, error: Error | None = None) -> e.Ended:
    """End the segment, unless it has ended. Every ending passes through here."""
    if ended := tx.state.segment.ended:
        return ended
    abandon_work(tx)
    tx.drop_deltas()
    for notice in observations(tx.state, cause):
        tx.append(notice)
    refused = tx.state.counts["refused_calls"]
    return tx.append(ending(tx.state, cause, error, tx.now).replace(refused_calls=refused))


def abandon_work(tx: Transaction) -> None:
    """Take back the claims of attempts that have not reported, and close what is open."""
    for claim in list(tx.state.segment.claims.values()):
        tx.append(lost(claim, read_deltas(tx.connection, tx.run_id, claim.seq)))
    for call in tx.state.transcript.unfinished():
        if call.spawned:
            join(tx, call, call.spawned, stopping=True)
    for entry in loose_ends(tx.state):
        tx.append(entry)


def join(
    tx: Transaction, call: OpenCall, spawned: e.Spawned, *, stopping: bool = False, told: str | None = None
) -> None:
    """Take a sub-agent's spend and chain head into the record, and give its call a result.

    A sub-agent that stops because its parent does has no result yet: resuming the parent resumes it.
    `told` is its answer as the hooks have left it.
    """
    try:
        # In this order, so that the head is never older than the ending.
        ended = queries.ending(tx.connection, spawned.run_id)
        info = queries.run_info(tx.connection, spawned.run_id)
    except RunNotFound:
        if not stopping:
            tx.answer(call, "error", "The sub-agent could not be started.")
        return
    joined = e.Joined(
        call=call.number,
        tool=spawned.tool,
        run_id=info.run_id,
        head_seq=info.seq,
        head=info.head,
        usage=info.usage,
        cost_usd=info.cost_usd,
        usage_complete=ended is not None and ended.summary.usage_complete,
        bounds=(ended.bounds if ended else None) or Bounds(),
        remembered=tuple(ended.result.remembered) if ended else (),
    )
    if not tx.state.spend.has_joined(joined):
        tx.append(joined.replace(added=joined.total - tx.state.spend.taken_from(info.run_id)))
    interrupted = ended is None or ended.in_doubt or ended.summary.outcome in ("cancelled", "failed")
    if ended and not (stopping and interrupted):
        if told is None:
            told = _UNSEEN if spawned.screened else report(ended.result, in_doubt=ended.in_doubt)
        tx.answer(call, "ok" if ended.result.ok else "error", told)
    elif not stopping:
        tx.answer(call, "error", "The sub-agent's workflow closed before its run had ended.")


async def check_seals(journal: Journal, run_id: str, segment: int, host: str | None) -> None:
    """Before a segment ends, record any change to its sealed files, if they are on this machine."""

    def unchecked(state: RunState) -> e.Prepared | None:
        live = state.segment.started.segment == segment and not state.segment.ended
        sealed = state.prepared
        if not live or state.breach or not sealed or not sealed.seals or sealed.host not in (None, host):
            return None
        # A fork has its source's folder on record until it is given its own.
        return sealed if state.lineage or sealed.owner in (None, run_id) else None

    def look(sealed: e.Prepared) -> str | None:
        # Its library is slow to import, and most runs have no seals.
        from outlast.base.seals import find_breach, hash_sealed

        # A folder that is gone, or is empty and can be restored, is a lost disk. A breach would be for good.
        folder, restorable = Path(sealed.workspace or ""), sealed.ownership and sealed.ownership.restorable
        if not os.path.isdir(folder) or (restorable and not any(folder.glob("*"))):  # noqa: PTH112
            return None
        return find_breach(sealed.contract, hash_sealed(folder, sealed.seals))

    sealed = await journal.peek(run_id, unchecked)
    if sealed and (breach := await asyncio.to_thread(look, sealed)):
        found = e.Breached(description=breach)
        await journal.transact(run_id, lambda tx: unchecked(tx.state) == sealed and tx.append(found))


async def end_abandoned(journal: Journal, run_id: str, segment: int, error: Error) -> None:
    """End a segment whose workflow is gone, and first those of its sub-agents, which went with it."""

    def members(tx: Transaction) -> list[RunInfo]:
        root = tx.begun and tx.state.segment.started.segment == segment and (tx.state.root_id or run_id)
        return queries.list_runs(tx.connection, queries.RunFilter(root=root), None) if root else []

    def close(tx: Transaction) -> None:
        if not tx.begun:
            projection.drop_out(tx.connection, run_id, tx.now)
        elif tx.state.segment.started.segment == segment:
            end(tx, "failed", error)

    for member in await journal.transact(run_id, members):
        if member.parent_id == run_id and member.state != "ended":
            await end_abandoned(journal, member.run_id, member.segment, error)
    if await journal.transact(run_id, lambda tx: tx.begun):
        await check_seals(journal, run_id, segment, settings.host())
    await journal.transact(run_id, close)
