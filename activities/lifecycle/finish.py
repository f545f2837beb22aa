"""Recording a run's ending."""

from outlast.activities.runtime.attempts import RESET, Attempt
from outlast.core.protocol.outcomes import Error, RunResult
from outlast.core.protocol.steps import Finish, FinishResult
from outlast.store.endings import end
from outlast.store.errors import StepConflict
from outlast.store.journal import Transaction

from .homeostat import measure_conditions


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

    done = await attempt.transact(finished)
    if done.result:
        await attempt.worker.sandboxes.end(attempt.run_id, step.segment)
    return done
