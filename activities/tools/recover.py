"""Calls that began and did not report back, and results that come too late."""

import contextlib

from temporalio import activity
from temporalio.service import RPCError

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.base.text import clip
from outlast.core.context.results import IN_DOUBT
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.requests import MAX_PENDING, Pending
from outlast.core.protocol.steps import LATE_RESULT, CallResult
from outlast.core.replies.calls import late_note
from outlast.store.journal import Transaction

from .gate import ask
from .invoke import Result


def recover(tx: Transaction, run: RunContext, call: OpenCall, why: str) -> CallResult:
    """Ask a person what became of a call that must not run twice."""
    reason = f'"{call.call.name}" is not safe to repeat: {why}'
    if run.gate.unattended:
        tx.answer(call, "interrupted", f"{reason}. {IN_DOUBT}")
        return CallResult()
    late = None if call.late_result is None else late_note(call.late_result)
    return CallResult(request=ask(tx, run, call, "recovery", reason, text=late))


async def record_late(attempt: Attempt, claim: e.Dispatched, result: Result) -> None:
    """Record a result that came too late, and show it on the call's recovery request in `status` too."""

    def record(tx: Transaction) -> Pending | None:
        if result.effect is None:
            tx.append(e.LateResult(call=claim.call, tool=claim.tool, status=result.status, text=result.text))
        return call.request if (call := tx.state.transcript.calls.get(claim.call)) else None

    if request := await attempt.commit(record):
        shown = {"request_id": request.request_id, "text": clip(late_note(result.text), MAX_PENDING)}
        with contextlib.suppress(RPCError):
            await activity.client().get_workflow_handle(attempt.run_id).signal(LATE_RESULT, shown)
