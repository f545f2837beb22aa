"""Telling a run's hooks of its ending."""

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.errors import Retry
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error, RunResult
from outlast.core.replies.answers import with_typed_output
from outlast.hooks import Blocked
from outlast.store.explaining import state_at_ending

_END_TRIES = 5


async def tell_ending(worker: WorkerContext, run_id: str, segment: int, tries: int) -> None:
    """Run the `on_end` hooks. One that raises has a few more tries, and cannot change the ending."""

    def look(state: RunState | None) -> tuple[RunContext, RunResult] | None:
        if state and (ended := state.segment.ended) and ended.segment == segment:
            return RunContext.of(worker, state), ended.result
        return None

    if not worker.agents.have_hook("on_end"):
        return
    try:
        found = await worker.store.journal.transact(run_id, lambda tx: look(tx.state))
        # A later segment may have another context, or another agent.
        if found := found or look(await worker.store.database.read(state_at_ending, run_id, segment)):
            run, result = found
            await run.hooks.tell(
                "on_end", run.tool_context(-segment), with_typed_output(result, run.agent.output)
            )
    except (Blocked, UnknownAgent) as error:
        if tries < _END_TRIES:
            raise Retry(Error(kind="hook", message=str(error)), benign=True) from None
