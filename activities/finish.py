"""Recording a run's ending."""

from outlast.core.outcomes import Error, RunResult
from outlast.core.steps import Finish, Finished
from outlast.store.journal import Transaction
from outlast.store.queries import endings

from .attempts import RESET, Attempt
from .homeostat import sense


async def finish(attempt: Attempt, step: Finish) -> Finished:
    def end(tx: Transaction) -> RunResult | None:
        live, reset = attempt.current(tx.state), Error(kind="reset", message=RESET)
        if attempt.reset:
            return tx.end("failed", reset).result if live else RunResult.unstarted(tx.run_id, reset)
        if not live:
            return next(e.result for e in endings(tx.connection, tx.run_id) if e.segment == step.segment)
        if step.cause == "completed" and tx.state.steering:
            return None
        sense(tx, attempt.host.agents.get(tx.state.first.agent))
        return tx.end(step.cause, step.error).result

    result = await attempt.transact(end)
    return Finished(result=result and result.for_history())
