"""Putting signals on record, one transaction each. One that changes nothing is recorded with the reason."""

import contextlib
import json
from dataclasses import dataclass, field
from datetime import datetime

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.replays import Replayed
from outlast.activities.runtime.screening import emptied, sealed
from outlast.activities.tools.decide import Deciding
from outlast.activities.tools.in_time import decisions_in_time
from outlast.activities.tools.recheck import Rechecked, recheck
from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.protocol.inputs import LabelChanged
from outlast.core.protocol.signals import Ack, Decision, Signed, Steer
from outlast.core.protocol.steps import RecordSignals, Signal, SignalResult, SignalResults
from outlast.store.errors import StepConflict
from outlast.store.journal import StepKey, Transaction
from outlast.store.payloads import as_json

from .effects import apply
from .forwarding import forward, question_below
from .reading import read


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
    """All that needs users' code or another run is done first, outside the transaction."""
    taking = _Taking(attempt, attempt.key(step, signal.name, signal.payload or ""), signal, now)
    taking.given, taking.blocked, taking.unreadable = await read(attempt, signal)
    given, question = None if taking.unreadable else taking.given, None
    if isinstance(given, Decision):
        taking.forwarded = await forward(attempt, step, given)
        taking.rechecked = Rechecked() if taking.forwarded else await recheck(attempt, given)
    elif isinstance(given, Steer) and given.message_id and taking.blocked is None:
        question = await question_below(attempt)
    taking.in_time = [(each, await recheck(attempt, each)) for each in await decisions_in_time(attempt, now)]

    result = await attempt.transact(taking.record)
    if taking.forwarded and sealed(signal.payload):
        # The sub-agent's own hooks may have removed more.
        await attempt.repack(signal.payload, emptied(taking.given), "It has been passed on already.")
    if question and isinstance(given, Steer) and result.ack.accepted:
        answer = Decision(request_id=question, decision="answer", text=given.text, by=given.by, via=given.via)
        await forward(attempt, step, answer.replace(signal_id=given.message_id))
    return result


@dataclass(slots=True)
class _Taking:
    """One signal, and what is known of it before its transaction.

    Attributes:
        forwarded: The answer of the sub-agent that a decision was for.
        in_time: The decisions that were sent before their requests expired, and have yet to be read.
    """

    attempt: Attempt
    key: StepKey
    signal: Signal
    now: datetime
    given: Signed = field(default_factory=Signed)
    unreadable: InvalidInput | None = None
    blocked: str | None = None
    forwarded: Ack | None = None
    rechecked: Rechecked = field(default_factory=Rechecked)
    in_time: list[tuple[Decision, Rechecked]] = field(default_factory=list)

    def record(self, tx: Transaction) -> SignalResult:
        if recorded := tx.recorded(self.key, SignalResult):
            return recorded
        deciding, live = Deciding(tx, self.attempt), self.attempt.current(tx.state)
        own = self._settle_overdue(deciding) if live else None
        earlier = tx.answer_to(self.given)
        ack = earlier or tx.keep_answer(self.given, self.forwarded or own or self._take(deciding))
        segment, taken = tx.state.segment, self.signal.name if ack.accepted and not earlier else None
        result = SignalResult(
            ack=ack,
            closed=deciding.closed,
            changed=deciding.changed,
            paused=segment.paused,
            stop=segment.stop,
            busy=tx.state.busy,
            wake=taken == "wake",
            unheard=tx.state.has_message,
            reopen=taken == "steer" and not live,
        )
        return tx.record(self.key, result)

    def _settle_overdue(self, deciding: Deciding) -> Ack | None:
        """Decide or expire the overdue requests. Gives this signal's answer, if it came in time for one."""
        own, tx = None, deciding.tx
        for decision, rechecked in self.in_time:
            with contextlib.suppress(InvalidInput):
                if not tx.answer_to(decision):
                    ack = tx.keep_answer(decision, deciding.decide(decision, rechecked))
                    own = ack if decision.replace(signal_id=self.given.signal_id) == self.given else own
        deciding.expire(self.now)
        return own

    def _take(self, deciding: Deciding) -> Ack:
        try:
            if self.unreadable:
                raise self.unreadable
            if isinstance(self.given, Decision):
                return deciding.decide(self.given, self.rechecked)
            return apply(deciding, self.signal.name, self.given, self.blocked)
        except InvalidInput as refusal:
            name, payload, reason = self.signal.name, self.signal.payload or "", clip(str(refusal), 2000)
            # Neither a message for another tenant or run nor text that no hook has seen belongs on record.
            if payload != "null" and (deciding.tx.state.segment.started.screened or sealed(payload)):
                readable = isinstance(self.given, Decision)
                payload = json.dumps(as_json(self.given)) if readable else ""
            kept = "" if isinstance(refusal, LabelChanged | Replayed) else clip(payload, 2000)
            deciding.tx.append(
                e.Ignored(signal=name, payload=kept, reason=reason, signal_id=self.given.signal_id)
            )
            return Ack(accepted=False, reason=reason)
