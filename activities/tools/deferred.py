"""Going on with a conversation while calls wait.

A provider wants a result after every call. So a call that has none when a message comes is deferred: it gets
a stand-in, stays open with its request, and its real result reaches the model later, as a notice.
"""

from outlast.activities.lifecycle.open_calls import standing, tell_model
from outlast.activities.runtime.attempts import Attempt
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import WAIT_TOOL, CallResult, Listen, ListenResult
from outlast.store.endings import join
from outlast.store.journal import Transaction

from .sleep import end_wait


async def listen(attempt: Attempt, _: Listen) -> ListenResult:
    def defer(tx: Transaction) -> ListenResult:
        if not attempt.halted(tx.state) and (tx.state.has_message or tx.state.transcript.arrived):
            hear(tx)
        return ListenResult(calls={call.number: call.deferred for call in tx.state.transcript.unfinished()})

    return await attempt.transact(defer)


def hear(tx: Transaction) -> None:
    """Pass on any messages and results that have come. A message ends a wait."""
    state = tx.state
    if not (state.steering or state.transcript.arrived):
        return
    for call in state.transcript.unfinished():
        if call.call.name == WAIT_TOOL and state.has_message and not call.request:
            end_wait(tx, call)
    tell_model(tx)


def withdraw(tx: Transaction, call: OpenCall, number: int) -> CallResult:
    """Carry out the model's `call` to withdraw the deferred call with that number."""
    target = tx.state.transcript.calls.get(number)
    if target is None or not target.deferred:
        tx.answer(call, "error", f"Call {number} is not open. If it has just finished, its result follows.")
        return CallResult()
    if target.in_doubt and not target.spawned:
        tx.answer(call, "error", f"Call {number} cannot be withdrawn: {standing(target)}.")
        return CallResult()
    if request := target.request:
        text = "The agent withdrew the call after a message."
        tx.append(e.Decided(request_id=request.request_id, call=number, decision="withdrawn", text=text))
    # A sub-agent that is at work is stopped by the workflow, and gives its call a result as it ends.
    at_work = target.spawned is not None and tx.is_live(target.spawned.run_id)
    if target.spawned and not at_work:
        join(tx, target, target.spawned, stopping=True)
    begun = "It had begun, and what it started may go on." if target.dispatched else "It did not run."
    outcome = f"Call {number} is being stopped." if at_work else f"Call {number} is withdrawn. {begun}"
    if not (at_work or target.result):
        tx.append(
            e.Returned(call=number, tool=target.call.name, status="skipped", text=outcome, withdrawn=True)
        )
    tx.answer(call, "ok", outcome)
    return CallResult(withdrawn=number)
