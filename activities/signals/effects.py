"""What each signal but `decide` does to a run."""

from outlast.activities.tools.decide import Deciding
from outlast.base.errors import InvalidInput
from outlast.core.log import entries as e
from outlast.core.protocol.inputs import RunInput, check_labels
from outlast.core.protocol.signals import Ack, Signed, Steer

from .reading import TIMERS

_ACCEPTED = Ack(accepted=True)


def apply(deciding: Deciding, name: str, given: Signed, blocked: str | None) -> Ack:
    """Raises `InvalidInput`, with nothing changed, when the signal cannot take effect."""
    tx = deciding.tx
    segment, live = tx.state.segment, deciding.attempt.current(tx.state)
    who = given.model_dump(include={"by", "via", "reason"})
    if name == "deadline" and live and not segment.stop:
        tx.append(e.Stopping(cause="deadline"))
    if name in TIMERS:
        return _ACCEPTED
    if isinstance(given, Steer):
        check_labels(tx.state.labels, given.input.labels if given.input else None)
        if given.message_id in tx.state.message_ids:
            # A message that starts or resumes a run comes as its input and as a signal too.
            return Ack(accepted=False, reason="The run has already had this message.")
        if (live and segment.stop != "cancelled") or (given.message_id and not tx.state.lineage):
            entry = _steered(deciding, given).replace(blocked=blocked, **who)
            may_answer = bool(given.message_id) and live and not segment.stop and blocked is None
            tx.append(entry.replace(answers=may_answer and deciding.answer(given)))
            return _ACCEPTED
    if not live:
        raise InvalidInput("The run has already ended.")
    if segment.stop == "cancelled":
        raise InvalidInput("The run has already been cancelled.")
    match name:
        case "cancel":
            tx.append(e.Stopping(cause="cancelled", **who))
        case "pause" | "unpause" if segment.paused == (name == "pause"):
            raise InvalidInput("The run is already paused." if segment.paused else "The run is not paused.")
        case "pause":
            tx.append(e.Paused(**who))
        case "unpause":
            tx.append(e.Unpaused(**who))
        case "wake":
            calls = tx.state.transcript.unfinished()
            if not (segment.stall or any(call.sleeping or call.running for call in calls)):
                raise InvalidInput("No tool is waiting, and the run is not stalled.")
            tx.append(e.Woken(**who))
    return _ACCEPTED


def _steered(deciding: Deciding, given: Steer) -> e.Steered:
    state, sent = (
        deciding.tx.state,
        (given.input or RunInput(resume=True)).replace(message_id=given.message_id),
    )
    sent.check_fits(state.first.agent, state.context)
    deciding.attempt.worker.agents.check_copy(sent.agent, sent.overrides)
    return e.Steered(
        text=given.text,
        message_id=given.message_id,
        attachments=(*sent.images, *sent.attachments),
        policy=sent.policy,
        budget=sent.budget,
        labels=sent.labels,
        context=sent.context,
    )
