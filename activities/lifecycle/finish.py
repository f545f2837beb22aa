"""Recording a run's ending."""

import contextlib
from functools import partial

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import RESET, Attempt
from outlast.activities.runtime.errors import StepError
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.base.errors import ToolError
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error, RunResult
from outlast.core.protocol.steps import Finish, FinishResult
from outlast.store.endings import check_seals, end
from outlast.store.errors import StepConflict
from outlast.store.journal import Transaction
from outlast.toolkit.paths import command_state
from outlast.toolkit.threads import call_function

from .checkpoints import place_of, record
from .homeostat import measure_conditions
from .on_end import tell_ending
from .workspace import needs_preparing


async def finish(attempt: Attempt, step: Finish) -> FinishResult:
    def close(tx: Transaction) -> RunResult | None:
        live, reset = attempt.current(tx.state), Error(kind="reset", message=RESET)
        if attempt.reset:
            return end(tx, "failed", reset).result if live else RunResult.unstarted(tx.run_id, reset)
        if not live:
            for ended in tx.endings():
                if ended.segment == step.segment:
                    return ended.result
            raise StepConflict(f'The store has less of run "{tx.run_id}" than Temporal does.')
        if step.cause == "completed" and tx.state.steering:
            return None
        measure_conditions(tx, attempt.worker.agents.get(tx.state.first.agent))
        return end(tx, step.cause, step.error).result

    def finished(tx: Transaction) -> FinishResult:
        result = close(tx)
        # A cancel outranks the messages that came before it. They are heard if the run is resumed.
        since = tx.state.segment.stop_seq if step.cause == "cancelled" else 0
        unheard = any(each.message_id and each.seq > since for each in tx.state.steering)
        reopen = unheard and result is not None and step.cause != "failed" and not tx.state.lineage
        return FinishResult(result=result and result.for_history(), reopen=reopen)

    if await attempt.peek(
        lambda state: attempt.current(state) and not (step.cause == "completed" and state.steering)
    ):
        await _close_sandbox(attempt.worker, attempt.run_id, step.segment)
        await check_seals(attempt.worker.store.journal, attempt.run_id, step.segment, attempt.worker.host)
    await _last_checkpoint(attempt)
    done = await attempt.transact(finished)
    if done.result and not attempt.reset:
        await tell_ending(attempt.worker, attempt.run_id, step.segment, attempt.number)
    return done


async def _close_sandbox(worker: WorkerContext, run_id: str, segment: int) -> None:
    """Kill the run's jobs on this worker, and undo what they and its commands wrote against the policy."""
    await worker.sandboxes.end(run_id, segment)
    with contextlib.suppress(UnknownAgent, ToolError):
        run = await worker.store.journal.peek(run_id, partial(RunContext.of, worker))
        if run.workspace and command_state(ctx := run.tool_context()).is_dir():
            # Only an agent with a shell waits for this import.
            from outlast.toolkit._shell.watching import release

            await call_function(release, ctx)


async def _last_checkpoint(attempt: Attempt) -> None:
    """For what checks, background processes and stopped calls have changed. A run can end without it."""

    def is_not_ours(state: RunState) -> bool:
        return attempt.current(state) and state.prepared is not None and state.prepared.owner != state.run_id

    if attempt.reset or await attempt.peek(lambda state: is_not_ours(state) and not needs_preparing(state)):
        return
    with contextlib.suppress(StepError):
        place = await place_of(attempt, attempt.run_id)
        if place and place.ownership.run_id == attempt.run_id and place.here and not place.is_gone():
            await record(attempt, place.ownership)
