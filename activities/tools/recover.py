"""Calls that began and did not report back, and results that come too late."""

import asyncio

from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.base.text import head_and_tail
from outlast.core.context.results import IN_DOUBT, MAX_RESULT, mark_as_data
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.requests import Request
from outlast.core.protocol.steps import CallResult
from outlast.core.replies.calls import late_note
from outlast.store.journal import Transaction

from .gate import ask
from .invoke import Result

LATE_RESULT_VIA = "late_result"


def recover(tx: Transaction, run: RunContext, call: OpenCall, why: str) -> CallResult:
    """Ask a person what became of a call that must not run twice, unless its result has come since."""
    if (late := call.late_result) and call.running and late.dispatch == call.running.seq:
        tx.answer(call, late.status, late.text)
        return CallResult()
    reason = f'"{call.call.name}" is not safe to repeat: {why}'
    if run.gate.unattended:
        tx.answer(call, "interrupted", f"{reason}. {IN_DOUBT}")
        return CallResult()
    text = late_note(late.text) if late else None
    return CallResult(request=ask(tx, run, call, "recovery", reason, call.required, text=text))


async def record_late(attempt: Attempt, claim: e.Dispatched, result: Result) -> None:
    """Record a result that came too late. If a person is being asked about the call, it answers for them."""
    if result.effect is not None:
        return None

    def record(tx: Transaction) -> Request | None:
        tx.append(
            e.LateResult(
                call=claim.call, tool=claim.tool, status=result.status, text=result.text, dispatch=claim.seq
            )
        )
        call = tx.state.transcript.calls.get(claim.call)
        return call.request if call and call.running and call.running.seq == claim.seq else None

    if (request := await attempt.commit(record)) is None:
        return None
    decision = {"request_id": request.request_id, "decision": "completed", "via": LATE_RESULT_VIA}
    while True:
        try:
            return await activity.client().get_workflow_handle(attempt.run_id).signal("decide", decision)
        except RPCError as error:
            if error.status == RPCStatusCode.NOT_FOUND:
                return None
            await asyncio.sleep(1)


def tell_late_results(tx: Transaction) -> None:
    """The model was told that these calls may or may not have taken effect."""
    for call in list(tx.state.late):
        if late := call.late_result:
            shown = head_and_tail(late.text, MAX_RESULT)
            text = f"The interrupted call of {late.tool} has since finished ({late.status}). Its result:"
            tx.append(
                e.Noticed(
                    guard="late_result", text=f"{text}\n{mark_as_data(shown) if call.untrusted else shown}"
                )
            )
