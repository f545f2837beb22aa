"""What a run that Temporal has closed could not do: record its ending, stop its sub-agents and notify."""

import contextlib
from typing import Any

from temporalio import activity
from temporalio.client import WorkflowExecutionDescription

from outlast.activities.runtime.errors import Retry
from outlast.activities.runtime.worker import WorkerContext
from outlast.base.errors import RunNotFound
from outlast.core.log.ending import abandoned
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import CLEAN_UP_ACTIVITY, WATCH_WORKFLOW, Watched
from outlast.executions import OPEN, closed, describe, if_there
from outlast.store.endings import end_abandoned

from .on_end import tell_ending

_UNWATCHED = Error(kind="rollover", message="The run goes on, and has yet to start its next watch.")


class CleanUp:
    def __init__(self, worker: WorkerContext) -> None:
        self._worker, self._store, self._notifier = worker, worker.store, worker.notifier

    @activity.defn(name=CLEAN_UP_ACTIVITY)
    async def run(self, given: Any) -> None:
        """One execution of the run has closed. Each part can be done again, or by a client first."""
        with contextlib.suppress(RunNotFound):
            await self._run(Watched.model_validate(given))

    async def _run(self, watched: Watched) -> None:
        client, run_id, journal = activity.client(), watched.run_id, self._store.journal
        latest = await describe(client, run_id)
        ours = latest if latest and latest.raw_info.first_run_id == watched.execution else None
        if ours and ours.status in OPEN:
            if _has_watch(ours) or (await self._store.info(run_id)).segment != watched.segment:
                return
            raise Retry(_UNWATCHED, benign=True)
        # If it has been resumed since, Temporal may no longer have the first execution to follow.
        error = await closed(client, run_id, ours.run_id if ours else watched.execution)
        # A run that ended in good order may still have a sub-agent that was terminated as it stopped.
        await end_abandoned(journal, run_id, watched.segment, error or abandoned("it was found closed"))
        for child in await journal.peek(run_id, _unfinished_children):
            await _terminate(child, watched)
        if error or not ours:
            await self._notifier.announce_ending(run_id, watched.segment)
        if not ours or (error and error.kind in ("terminated", "closed")):
            await tell_ending(self._worker, run_id, watched.segment, activity.info().attempt)


def _has_watch(described: WorkflowExecutionDescription) -> bool:
    children = described.raw_description.pending_children
    return any(child.workflow_type_name == WATCH_WORKFLOW and child.run_id for child in children)


def _unfinished_children(state: RunState) -> list[str]:
    return [call.spawned.run_id for call in state.transcript.unfinished() if call.spawned]


async def _terminate(child_id: str, watched: Watched) -> None:
    """Terminate a sub-agent, unless a resumed parent has started it again. Its own watch does the rest."""
    client = activity.client()
    child = await describe(client, child_id)
    if child is None or child.status not in OPEN:
        return
    parent = await describe(client, watched.run_id, execution=child.parent_run_id)
    if parent and parent.raw_info.first_run_id != watched.execution:
        return
    handle = client.get_workflow_handle(child_id, first_execution_run_id=child.raw_info.first_run_id)
    with if_there():
        await handle.terminate(reason="Its parent's workflow has closed.")
