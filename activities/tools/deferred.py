"""Going on with a conversation while calls wait.

A provider wants a result after every call. So a call that has none when a message comes is deferred: it gets
a stand-in, stays open with its request, and its real result reaches the model later, as a notice.
"""

from outlast.activities.runtime.attempts import Attempt
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import WAIT_TOOL, WITHDRAW_TOOL, CallResult, Listen, ListenResult
from outlast.store.endings import join
from outlast.store.journal import Transaction

from .sleep import end_wait

_MAX_LISTED = 50
_ADVICE = (
    "Each goes ahead by itself, and you will be told its result, so do not make it again or say that it is "
    f"done. Answer the user meanwhile. If one is no longer wanted, stop it with {WITHDRAW_TOOL} first."
)


async def listen(attempt: Attempt, _: Listen) -> ListenResult:
    def defer(tx: Transaction) -> ListenResult:
        if not attempt.halted(tx.state) and (tx.state.has_message or tx.state.transcript.arrived):
            hear(tx)
        return ListenResult(calls={call.number: call.deferred for call in tx.state.transcript.unfinished()})

    return await attempt.transact(defer)


def hear(tx: Transaction, *, resumed: bool = False) -> None:
    """Give the model the messages and results that have come, and tell it which calls are still open.

    A message that has `resumed` the run is in the transcript already, as its task.
    """
    state = tx.state
    if not (resumed or state.steering or state.transcript.arrived):
        return
    for reason in [each.blocked for each in state.steering if each.blocked is not None][:1]:
        tx.append(e.blocked(reason))
    for call in state.transcript.unfinished():
        if call.call.name == WAIT_TOOL and state.has_message and not call.request:
            end_wait(tx, call)
    if waiting := state.transcript.unfinished():
        lines = (f"- {call.label}: {_standing(call)}" for call in waiting[:_MAX_LISTED])
        tx.append(
            e.Noticed(guard="open_calls", text="\n".join(["These calls are still open:", *lines, _ADVICE]))
        )
    tx.append(e.Heard(defers=bool(waiting)))


def _standing(call: OpenCall) -> str:
    if call.in_doubt:
        return "it was interrupted, and a person is to find out whether it took effect"
    if call.request:
        return "it waits for an answer" if call.request.kind == "question" else "it waits for approval"
    if call.spawned:
        return "the agent is at work on it"
    if call.dispatched:
        return "it has begun, and waits for a slow job"
    return "it is approved, and has not run yet" if call.approved is not None else "it has not run yet"


def withdraw(tx: Transaction, call: OpenCall, number: int) -> CallResult:
    """Carry out the model's `call` to withdraw the deferred call with that number."""
    target = tx.state.transcript.calls.get(number)
    if target is None or not target.deferred:
        tx.answer(call, "error", f"Call {number} is not open. If it has just finished, its result follows.")
        return CallResult()
    if target.in_doubt and not target.spawned:
        tx.answer(call, "error", f"Call {number} cannot be withdrawn: {_standing(target)}.")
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
