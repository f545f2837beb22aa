"""Restoring a checkpoint in another folder: for a fork, or for a run whose machine or disk is lost."""

import asyncio
import os
from collections.abc import Awaitable, Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from filelock import AsyncFileLock
from temporalio import activity

from outlast import settings
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Fatal, Retry
from outlast.activities.runtime.hosts import is_lost
from outlast.base.records import Record
from outlast.base.text import digest
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import listed
from outlast.core.protocol.lineage import Ownership
from outlast.core.protocol.steps import CallModel, Move, PrepareResult, Step, queue_of
from outlast.store.errors import StoreUnavailable
from outlast.store.journal import Transaction

from .checkpoints import Place, checkpoint, moved_away, place_of
from .folders import failure, folder_of, in_time, result_for, sealed
from .forking import NOT_RESTORED, fill_fork

S = TypeVar("S", bound=Step[Any])

_TRIES = 3
_MOVED = (
    "The workspace was lost with its machine or disk, and has been made again in {folder}. It has the files "
    "as your last finished call left them, and may lack what an interrupted call changed."
)
_FORKED = "This run is a fork, and now works in a folder of its own, {folder}. {files}"


def in_workspace(
    work: Callable[[Attempt, S], Awaitable[Record]],
) -> Callable[[Attempt, S], Awaitable[Record]]:
    """The step, once its workspace is known to be here and on record."""

    async def take(attempt: Attempt, step: S) -> Record:
        plain = await attempt.peek(
            lambda state: attempt.current(state) and state.prepared and not state.prepared.owner
        )
        if not plain and not (isinstance(step, CallModel) and step.forced):
            await _make_ready(attempt)
        return await work(attempt, step)

    return take


async def _make_ready(attempt: Attempt) -> None:
    own, place = await _look(attempt)
    if own is None or place is None:
        return
    if not place.here:
        raise moved_away()
    if place.ownership.restorable and place.is_gone():
        await _restore_in_time(attempt, place)
        await _make_ready(attempt)
        return
    if own.ownership != place.ownership:
        await attempt.transact(lambda tx: _follow(tx, place))
    if place.checkpoints.due:
        await checkpoint(attempt, place.prepared)


async def move(attempt: Attempt, step: Move) -> PrepareResult:
    """Take the run over if its machine is lost. Either way, say which machine has the workspace."""
    _, place = await _look(attempt)
    if place and place.prepared.host == step.host != attempt.worker.host and _can_move(place):
        queue = queue_of(activity.info().task_queue, step.host)
        watch = asyncio.ensure_future(is_lost(attempt.worker.store, queue, attempt.worker.host_timeout))
        if await attempt.inflight.wait(watch, None) and watch.result():
            await _restore_in_time(attempt, place)
        watch.cancel()
        _, place = await _look(attempt)
    return result_for(attempt.worker, place.prepared) if place else PrepareResult(host=step.host)


async def _look(attempt: Attempt) -> tuple[e.Prepared | None, Place | None]:
    """The run's own entry, and the folder as its owner has it. Neither, for a run that is stopping."""

    def look(tx: Transaction) -> tuple[e.Prepared | None, Place | None]:
        own = None if attempt.halted(tx.state) else tx.state.prepared
        return own, Place.of(attempt, tx.state) if own and own.owner == tx.run_id else None

    own, place = await attempt.transact(look)
    return own, place or (await place_of(attempt, own.owner) if own and own.owner else None)


def _can_move(place: Place) -> bool:
    """A workspace that was never within the limits is worth more than any wait."""
    known = place.checkpoints
    return callable(place.run.agent.workspace) and (known.whole is not None or known.last is None)


def _follow(tx: Transaction, place: Place) -> None:
    """A sub-agent goes where the folder that it shares has gone."""
    own, theirs = tx.state.prepared, place.prepared
    if own and own.ownership != place.ownership and not tx.state.segment.ended:
        tx.append(own.replace(workspace=theirs.workspace, host=theirs.host, ownership=place.ownership))
        text = f"The workspace is now {theirs.workspace}."
        if own.ownership and own.ownership.moves != place.ownership.moves:
            text = _notice(_MOVED.format(folder=theirs.workspace), place)
        tx.append(e.Noticed(guard="workspace", text=text))


async def _restore_in_time(attempt: Attempt, place: Place) -> None:
    try:
        await in_time(attempt, restore(attempt, place))
    except StoreUnavailable:
        raise
    except Exception as error:
        why = failure(place.run, error)
        raise (Retry(why, benign=True) if attempt.number < _TRIES else Fatal(why)) from None


async def restore(attempt: Attempt, seen: Place) -> None:
    """Make the folder anew on this machine, and put the last checkpoint in it, unless another step has."""
    worker, run_id = attempt.worker, seen.run.run_id
    # Sub-agents that share the folder may all come to restore it at once.
    async with AsyncFileLock(settings.home() / "locks" / f"{digest(run_id)[:2]}.lock"):
        if (place := await place_of(attempt, run_id)) is None or place.prepared != seen.prepared:
            return
        run, old, forked = place.run, place.prepared, place.ownership.run_id != run_id
        named = await folder_of(replace(run, workspace=None) if run.agent.workspace else run)
        folder = await _own_folder(place, named, forked=forked)
        tree, text = place.checkpoints.whole and place.checkpoints.whole.tree, _MOVED.format(folder=folder)
        rest = NOT_RESTORED
        if forked:
            tree, files, rest = await fill_fork(place, named, folder)
            text = _FORKED.format(folder=folder, files=files)
        replaced = tree and await worker.recorder.restore(run_id, str(folder), place.private, tree)
        ownership = Ownership(
            run_id=run_id,
            named=str(named),
            restorable=callable(run.agent.workspace),
            moves=place.ownership.moves + 1,
            restored=tree,
            replaced=replaced,
        )
        prepared = old.replace(workspace=str(folder), host=worker.host, ownership=ownership)
        prepared = await sealed(prepared, run.agent) if forked and not old.seals else prepared

        def record(tx: Transaction) -> bool:
            if tx.state.prepared == old and not tx.state.segment.ended:
                if tx.state.checkpoints.last != place.checkpoints.last:
                    return False
                tx.append(prepared)
                tx.append(e.Noticed(guard="workspace", text=_notice(text, place, rest)))
            return True

        if await worker.store.journal.transact(run_id, record):
            return
    # The first machine has come back and recorded more, which this copy lacks.
    await restore(attempt, seen)


async def _own_folder(place: Place, named: Path, *, forked: bool) -> Path:
    """The folder that the agent names, unless that is another run's too. Then a new one beside it."""
    run, worker, source = place.run, place.run.worker, place.prepared.workspace
    taken = not callable(run.agent.workspace) or (forked and source and Path(source).is_relative_to(named))
    if not taken and await worker.store.claim_folder(run.run_id, worker.host, str(named)):
        return named
    usable = os.access(named.parent, os.W_OK) and not any((each / ".git").exists() for each in named.parents)
    # Tools may not touch Outlast's data folder, so the second choice is beside that.
    parent = named.parent if usable else Path(f"{settings.home()}-workspaces")
    folder = parent / f"{named.name[:50]}.{digest(run.run_id, place.born)[:8]}"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder.resolve()


def _notice(text: str, place: Place, rest: str = NOT_RESTORED) -> str:
    last, whole = place.checkpoints.last, place.checkpoints.whole
    if whole and last != whole:
        text += f" But all changes after turn {whole.turn} are lost, as they could not be recorded."
    if whole and whole.too_large and rest == NOT_RESTORED:
        text += f" These were too large to keep: {listed(whole.too_large, whole.too_large_count)}."
    return f"{text} {rest}"
