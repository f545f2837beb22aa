"""Passing a decision on to the sub-agent whose request it is."""

import contextlib

from temporalio import activity
from temporalio.client import WorkflowUpdateFailedError

from outlast.activities.runtime.attempts import Attempt
from outlast.base.errors import RunEnded
from outlast.base.text import digest
from outlast.core.protocol.signals import Ack, Decision
from outlast.executions import if_there


async def question_below(attempt: Attempt) -> str | None:
    """The oldest open question of a sub-agent, unless the run has one of its own."""
    if not await attempt.peek(lambda state: state.root_id):
        return None
    questions = [
        each for each in await attempt.worker.store.requests(attempt.run_id) if each.kind == "question"
    ]
    return (
        questions[0].request_id if questions and all(q.run_id != attempt.run_id for q in questions) else None
    )


async def forward(attempt: Attempt, step: str, given: Decision) -> Ack | None:
    """The sub-agent's answer, or None when the request is not that of a run below this one."""
    store = attempt.worker.store
    found = await store.request(given.request_id)
    if found is None or (owner := found[0].run_id) == attempt.run_id:
        return None
    if attempt.run_id not in await store.heads_above(owner):
        return None
    given = given.replace(signal_id=given.signal_id or digest(attempt.run_id, step))
    handle, payload = activity.client().get_workflow_handle(owner), await store.pack(owner, given)
    with if_there(), contextlib.suppress(WorkflowUpdateFailedError):
        return Ack.model_validate(
            await handle.execute_update("decide", payload, id=f"{attempt.run_id}/{step}")
        )
    # It may have been delivered before, to an execution that is no longer there to say so.
    earlier = await store.journal.transact(owner, lambda tx: tx.answer_to(given))
    return earlier or Ack(accepted=False, reason=found[1].lost_to() if found[1] else str(RunEnded(owner)))
