"""What a model is told when its conversation goes on, or is resumed, with calls still open."""

from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import WITHDRAW_TOOL
from outlast.store.journal import Transaction

_MAX_LISTED = 50
_ADVICE = (
    f"Only {WITHDRAW_TOOL} stops one. Whatever you write, even that it is cancelled, it still goes ahead. "
    "So if the user now cancels, changes or doubts what one is for, "
    f"call {WITHDRAW_TOOL} with its number before you answer. You can make the call again later. "
    f"Never say that one is cancelled unless {WITHDRAW_TOOL} has said so. "
    "Otherwise just answer the user. You will be told each result, so do not make a call again or say "
    "that it is done."
)


def tell_model(tx: Transaction) -> None:
    """Give the model the messages and results that have come, and defer the calls that are still open."""
    state = tx.state
    for reason in [each.blocked for each in state.steering if each.blocked is not None][:1]:
        tx.append(e.blocked(reason))
    if waiting := state.transcript.unfinished():
        lines = (f"- {call.label}: {standing(call)}" for call in waiting[:_MAX_LISTED])
        tx.append(
            e.Noticed(guard="open_calls", text="\n".join(["These calls are still open:", *lines, _ADVICE]))
        )
    tx.append(e.Heard(defers=bool(waiting)))


def standing(call: OpenCall) -> str:
    if call.in_doubt:
        return "it was interrupted, and a person is to find out whether it took effect"
    if call.request:
        return "it waits for an answer" if call.request.kind == "question" else "it waits for approval"
    if call.spawned:
        return "the agent is at work on it"
    if call.dispatched:
        return "it has begun, and waits for a slow job"
    if call.approved is not None:
        return "it is approved, and will run once you have answered, unless you withdraw it first"
    return "it has not run yet"
