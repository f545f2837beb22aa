"""Reading signals and putting them on record. One that changes nothing is recorded with the reason."""

import contextlib
from datetime import datetime

from temporalio import activity
from temporalio.client import WorkflowUpdateFailedError

from outlast.base.errors import InvalidInput, RunEnded
from outlast.base.text import canonical, clip, digest, suggest
from outlast.core.log import entries as e
from outlast.core.protocol.inputs import LabelChanged, RunInput, check_labels
from outlast.core.protocol.signals import SIGNALS, Ack, Decision, Signed, Steer
from outlast.core.protocol.steps import RecordSignals, Signal, SignalResult, SignalResults
from outlast.executions import if_there
from outlast.store.errors import StepConflict
from outlast.store.journal import Transaction

from .lifecycle.subagents import runs_above
from .runtime.attempts import Attempt
from .runtime.screening import screen_signal
from .tools.decide import Deciding
from .tools.in_time import decisions_in_time
from .tools.recheck import Rechecked, recheck

# The workflow posts these itself. From outside, they are not `known`.
_TIMERS = ("tick", "deadline")
_ACCEPTED = Ack(accepted=True)


async def record_signals(attempt: Attempt, step: RecordSignals) -> SignalResults:
    if step.awaited and await attempt.worker.store.request(step.awaited) is None:
        await attempt.worker.store.info(attempt.run_id)
        raise StepConflict(
            f'The store has less of run "{attempt.run_id}" than Temporal does, as after restoring it alone. '
            "Find out what the run did since then, before you resume it."
        )
    # Another worker may have opened a request, and what follows peeks at this one's copy of the state.
    await attempt.transact(lambda _: None)
    signals = enumerate(step.signals, step.n)
    return SignalResults(
        notes=tuple([await _record(attempt, f"s{step.mark}.{n}", signal, step.now) for n, signal in signals])
    )


async def _record(attempt: Attempt, step: str, signal: Signal, now: datetime) -> SignalResult:
    key = attempt.key(step, signal.name, signal.payload or "")
    given: Signed | InvalidInput
    blocked: str | None = None
    try:
        given, blocked = await _screened(attempt, signal, await _read(attempt, signal))
    except InvalidInput as error:
        given = error
    forwarded = await _forward(attempt, step, given) if isinstance(given, Decision) else None
    rechecked = (
        await recheck(attempt, given) if isinstance(given, Decision) and not forwarded else Rechecked()
    )
    in_time = [(each, await recheck(attempt, each)) for each in await decisions_in_time(attempt, now)]

    def record(tx: Transaction) -> SignalResult:
        if recorded := tx.recorded(key, SignalResult):
            return recorded
        deciding, answered = Deciding(tx, attempt), dict[str, Ack]()
        if live := attempt.current(tx.state):
            for decision, its_check in in_time:
                with contextlib.suppress(InvalidInput):
                    if not tx.answer_to(decision):
                        ack = tx.keep_answer(decision, deciding.decide(decision, its_check))
                        answered[canonical(decision.model_dump(mode="json", exclude={"signal_id"}))] = ack
            deciding.expire(now)

        def take() -> Ack:
            if isinstance(given, InvalidInput):
                raise given
            if not isinstance(given, Decision):
                return _apply(deciding, signal.name, given, blocked, live=live)
            same = answered.get(canonical(given.model_dump(mode="json", exclude={"signal_id"})))
            return forwarded or same or deciding.decide(given, rechecked)

        earlier = tx.answer_to(given) if isinstance(given, Signed) else None
        try:
            ack = earlier or take()
        except InvalidInput as refusal:
            ack = Ack(accepted=False, reason=(reason := clip(str(refusal), 2000)))
            # A message that was meant for another tenant stays out of this one's record.
            # So does one that no hook has seen.
            private = isinstance(refusal, LabelChanged) or (
                tx.state.segment.started.screened
                and (signal.name != "decide" or '"text"' in (signal.payload or ""))
            )
            payload = "" if private else clip(signal.payload or "", 2000)
            signal_id = given.signal_id if isinstance(given, Signed) else None
            tx.append(e.Ignored(signal=signal.name, payload=payload, reason=reason, signal_id=signal_id))
        if isinstance(given, Signed) and not earlier:
            tx.keep_answer(given, ack)
        segment, taken = tx.state.segment, signal.name if ack.accepted and not earlier else None
        effects = {
            "paused": segment.paused,
            "busy": tx.state.busy,
            "wake": taken == "wake",
            "unheard": tx.state.has_message,
        }
        return tx.record(
            key,
            SignalResult(
                ack=ack,
                closed=deciding.closed,
                changed=deciding.changed,
                stop=segment.stop,
                reopen=taken == "steer" and not live,
                **effects,
            ),
        )

    question = (
        await _question_below(attempt)
        if isinstance(given, Steer) and given.message_id and blocked is None
        else None
    )
    result = await attempt.transact(record)
    if question and isinstance(given, Steer) and result.ack.accepted:
        answer = Decision(request_id=question, decision="answer", text=given.text, by=given.by, via=given.via)
        await _forward(attempt, step, answer.replace(signal_id=given.message_id))
    return result


async def _question_below(attempt: Attempt) -> str | None:
    """The oldest open question of a sub-agent, unless the run has one of its own."""
    if not await attempt.peek(lambda state: state.root_id):
        return None
    questions = [
        each for each in await attempt.worker.store.requests(attempt.run_id) if each.kind == "question"
    ]
    return (
        questions[0].request_id if questions and all(q.run_id != attempt.run_id for q in questions) else None
    )


async def _forward(attempt: Attempt, step: str, given: Decision) -> Ack | None:
    """Pass a decision on to the sub-agent whose request it is. None when it is no such decision."""
    store = attempt.worker.store
    found = await store.request(given.request_id)
    if found is None or (owner := found[0].run_id) == attempt.run_id:
        return None
    if attempt.run_id not in [run_id async for run_id in runs_above(store, owner)]:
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


async def _read(attempt: Attempt, signal: Signal) -> Signed:
    # Only a payload shows that the sender has the embedded server's key.
    codec = activity.client().data_converter.payload_codec
    if (
        signal.payload == "null"
        and signal.name not in _TIMERS
        and (refusal := getattr(codec, "refusal", None))
    ):
        raise InvalidInput(refusal)
    if not signal.known:
        raise InvalidInput(f'There is no signal "{signal.name}". {suggest(signal.name, SIGNALS)}')
    payload = await attempt.unpack(signal.payload)
    return SIGNALS.get(signal.name, Signed).parse(
        {} if payload is None else payload, f'The "{signal.name}" signal'
    )


async def _screened(attempt: Attempt, signal: Signal, given: Signed) -> tuple[Signed, str | None]:
    """A message or an answer as the hooks leave it, and why they blocked a message if they did."""
    if not isinstance(given, Steer | Decision):
        return given, None
    screened, blocked = await screen_signal(attempt, given)
    if screened != given:
        await attempt.repack(signal.payload, screened)
    if blocked is not None and isinstance(given, Decision):
        raise InvalidInput(blocked)
    return screened, blocked


def _apply(deciding: Deciding, name: str, given: Signed, blocked: str | None, *, live: bool) -> Ack:
    """Raises `InvalidInput`, with nothing changed, when the signal cannot take effect."""
    tx = deciding.tx
    segment, who = tx.state.segment, {"by": given.by, "via": given.via, "reason": given.reason}
    if name == "deadline" and live and not segment.stop:
        tx.append(e.Stopping(cause="deadline"))
    if name in _TIMERS:
        return _ACCEPTED
    if isinstance(given, Steer):
        check_labels(tx.state.labels, given.input.labels if given.input else None)
        if given.message_id in tx.state.message_ids:
            # A message that starts or resumes a run comes as its input and as a signal too.
            return Ack(accepted=False, reason="The run has already had this message.")
        if (live and segment.stop != "cancelled") or (given.message_id and not tx.state.lineage):
            sent = (given.input or RunInput(resume=True)).replace(message_id=given.message_id)
            sent.check_fits(segment.started.agent, tx.state.context)
            deciding.attempt.worker.agents.check_copy(sent.agent, sent.overrides)
            options = {name: getattr(sent, name) for name in ("policy", "budget", "labels", "context")}
            options["attachments"] = (*sent.images, *sent.attachments)
            options["blocked"] = blocked
            options["answers"] = blocked is None and (
                bool(given.message_id) and live and not segment.stop and deciding.answer(given)
            )
            tx.append(e.Steered(text=given.text, message_id=given.message_id, **options, **who))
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
