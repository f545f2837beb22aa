"""Reading signals and putting them on record. One that changes nothing is recorded with the reason."""

from datetime import datetime

from outlast.core import entries as e
from outlast.core.errors import InvalidInput
from outlast.core.requests import Ack, Decision, Signed, Steer
from outlast.core.steps import SIGNALS, Note, Noted, Notes, Signal
from outlast.core.text import clip, suggest
from outlast.store.journal import Transaction

from .attempts import Attempt
from .decisions import decide, examine_edit, expire

_PAYLOADS: dict[str, type[Signed]] = {"decide": Decision, "steer": Steer}


async def note(attempt: Attempt, step: Note) -> Notes:
    notes = [await _note(attempt, n, signal, step.now) for n, signal in enumerate(step.signals, step.n)]
    return Notes(notes=tuple(notes))


async def _note(attempt: Attempt, n: int, signal: Signal, now: datetime) -> Noted:
    key = attempt.key(f"s{n}", signal.name, signal.payload or "")
    given: Signed | InvalidInput
    try:
        given = await _read(attempt, signal)
    except InvalidInput as error:
        given = error
    edit = await examine_edit(attempt, given) if isinstance(given, Decision) else None

    def record(tx: Transaction) -> Noted:
        if recorded := tx.recorded(key, Noted):
            return recorded
        live = attempt.current(tx.state)
        closed = expire(tx, now) if live else {}
        try:
            if isinstance(given, InvalidInput):
                raise given
            if isinstance(given, Decision):
                closed |= decide(tx, attempt, given, edit)
            else:
                _apply(tx, signal.name, given, live=live)
            ack = Ack(accepted=True)
        except InvalidInput as refusal:
            ack = Ack(accepted=False, reason=clip(str(refusal), 2000))
            tx.append(
                e.Ignored(
                    signal=signal.name, payload=clip(signal.payload or "", 2000), reason=ack.reason or ""
                )
            )
        segment = tx.state.segment
        return tx.record(
            key, Noted(ack=ack, closed=closed, paused=segment.paused, stop=segment.stop, busy=tx.state.busy)
        )

    return await attempt.transact(record)


async def _read(attempt: Attempt, signal: Signal) -> Signed:
    if not signal.known:
        raise InvalidInput(f'There is no signal "{signal.name}". {suggest(signal.name, SIGNALS)}')
    payload = await attempt.unpack(signal.payload)
    return _PAYLOADS.get(signal.name, Signed).parse(
        {} if payload is None else payload, f'The "{signal.name}" signal'
    )


def _apply(tx: Transaction, name: str, given: Signed, *, live: bool) -> None:
    """Raises `InvalidInput`, with nothing changed, when the signal cannot take effect."""
    segment, who = tx.state.segment, {"by": given.by, "via": given.via, "reason": given.reason}
    if name == "deadline" and live and not segment.stop:
        tx.append(e.Stopping(cause="deadline"))
    if name in ("tick", "deadline"):
        return
    if not live:
        raise InvalidInput("The run has already ended.")
    if segment.stop == "cancelled":
        raise InvalidInput("The run has already been cancelled.")
    if isinstance(given, Steer):
        tx.append(e.Steered(text=given.text, **who))
    elif name == "cancel":
        tx.append(e.Stopping(cause="cancelled", **who))
    elif segment.paused == (name == "pause"):
        raise InvalidInput("The run is already paused." if segment.paused else "The run is not paused.")
    else:
        tx.append(e.Paused(**who) if name == "pause" else e.Unpaused(**who))
