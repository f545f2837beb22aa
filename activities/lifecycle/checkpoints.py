"""When checkpoints are taken, and on whose record they go.

One is on record before the result of any call that may have written, so a call that is done has its files in
the store. A sub-agent that shares its parent's folder adds to the record of the run that owns that folder.
"""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Fatal
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import ToolError
from outlast.checkpoints.recording import Taken
from outlast.checkpoints.scanning import Private
from outlast.core.log import entries as e
from outlast.core.log.checkpoints import Checkpoints
from outlast.core.log.state import RunState
from outlast.core.protocol.lineage import Ownership
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import MOVED
from outlast.store.errors import StoreUnavailable
from outlast.store.journal import Transaction
from outlast.store.objects import MissingObject
from outlast.toolkit.paths import command_state
from outlast.toolkit.threads import call_function

_RESCANS = 3
_taking: WeakValueDictionary[object, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Place:
    """A folder that has checkpoints, copied out of its owner's state.

    Attributes:
        at_work: What has changed since the last checkpoint is the run's doing, and not a person's.
        born: Tells the run from an earlier one with the same id.
    """

    run: RunContext
    prepared: e.Prepared
    ownership: Ownership
    checkpoints: Checkpoints
    at_work: bool
    born: str

    @classmethod
    def of(cls, attempt: Attempt, state: RunState) -> "Place | None":
        if not state.prepared or not state.prepared.ownership or state.segment.ended:
            return None
        idle = state.checkpoints.due or state.requests or state.segment.paused
        at_work = not idle or any(call.running for call in state.transcript.unfinished())
        run = attempt.run_context(state)
        return cls(
            run,
            state.prepared,
            state.prepared.ownership,
            replace(state.checkpoints),
            at_work,
            str(state.born),
        )

    @property
    def private(self) -> Private:
        denied = tuple(rule for rule in self.run.gate.denied if rule.act == "read")
        return Private(denied, self.run.worker.reserved, self.run.worker.redactor, self.ownership.named)

    @property
    def here(self) -> bool:
        return self.prepared.host in (None, self.run.worker.host)

    def is_gone(self) -> bool:
        """Whether the folder is missing, or is empty as a new disk would be."""
        try:
            empty = next(Path(self.prepared.workspace or "").iterdir(), None) is None
        except OSError as error:
            return isinstance(error, FileNotFoundError)
        return empty and self.checkpoints.whole is not None and self.checkpoints.whole.files > 0


def moved_away() -> Fatal:
    """The workflow answers this by finding out where the workspace is."""
    return Fatal(Error(kind=MOVED, message="The run's workspace has been restored elsewhere."))


async def place_of(attempt: Attempt, owner: str) -> Place | None:
    return await attempt.worker.store.journal.transact(owner, lambda tx: Place.of(attempt, tx.state))


async def checkpoint(attempt: Attempt, prepared: e.Prepared | None, *, after_call: bool = False) -> None:
    """Record the folder that `prepared` names, if it has changed. It stops waiting if the run is stopped.

    Raises `moved_away` if the run has left that folder, so no call that wrote there is recorded as done.
    """
    if prepared and prepared.ownership:
        task = attempt.worker.steps.detach(record(attempt, prepared.ownership, after_call=after_call), 0)
        if await attempt.inflight.wait(task, None):
            task.result()


async def record(attempt: Attempt, expected: Ownership, *, after_call: bool = False) -> None:
    """An outage of the store is waited out here, since a retry of the step would run its call again."""
    worker, owner, rescans = attempt.worker, expected.run_id, _RESCANS
    async with _taking.setdefault((worker, owner), asyncio.Lock()):
        while True:
            try:
                if (place := await place_of(attempt, owner)) is None:
                    return
                if place.ownership.moves != expected.moves:
                    raise moved_away()
                known = place.checkpoints
                if not (known.whole or known.due):
                    return
                root, since = place.prepared.workspace or "", known.whole.tree if known.whole else None
                taken = await worker.recorder.take(
                    owner, root, place.private, since, place.ownership.restored
                )
                if rescans and taken.entry.changed and await _undo_forbidden(attempt, place):
                    rescans -= 1
                    continue
                taken = replace(taken, entry=taken.entry.replace(by_run=after_call or place.at_work))
                with contextlib.suppress(MissingObject):
                    if await worker.store.journal.transact(owner, partial(_append, place, taken)):
                        return
            except StoreUnavailable:
                await asyncio.sleep(1)


async def _undo_forbidden(attempt: Attempt, place: Place) -> bool:
    """Undo what a background job or a dead worker's command wrote against the policy. A scan may have it."""
    undone, runs = False, [place.run]
    if attempt.run_id != place.run.run_id:
        runs.append(await attempt.peek(attempt.run_context))
    for run in runs:
        if (command_state(ctx := run.tool_context()) / "baseline").exists():
            # Only an agent with a shell waits for this import.
            from outlast.toolkit._shell.watching import undo_early

            with contextlib.suppress(ToolError):
                undone |= await call_function(undo_early, ctx)
    return undone


def _append(place: Place, taken: Taken, tx: Transaction) -> bool:
    """False if another worker has recorded the folder or moved it meanwhile."""
    state, entry, last = tx.state, taken.entry, place.checkpoints.last
    if (state.checkpoints.last, state.prepared) != (last, place.prepared):
        return False
    facts = {"sha256", "problem", "denied"}
    same = last and last.model_dump(include=facts) == entry.model_dump(include=facts) and not entry.changed
    if not state.segment.ended and (state.checkpoints.due or not same):
        if entry.tree:
            tx.put_objects(taken.objects, [entry.tree])
        tx.append(entry)
    return True
