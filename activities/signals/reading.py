"""Reading a signal's payload, as the sender gave it and then as the hooks leave it."""

from typing import NamedTuple

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.replays import check_signal, closed_server
from outlast.activities.runtime.screening import emptied, screen_signal, sealed
from outlast.base.errors import InvalidInput
from outlast.base.text import suggest
from outlast.core.protocol.signals import SIGNALS, Decision, Signed
from outlast.core.protocol.steps import Signal

# The workflow posts these itself. From outside, they are not `known`.
TIMERS = ("tick", "deadline")


class Read(NamedTuple):
    """`blocked` is why the hooks blocked a message, and `refusal` why a signal can have no effect."""

    given: Signed
    blocked: str | None = None
    refusal: InvalidInput | None = None


async def read(attempt: Attempt, signal: Signal) -> Read:
    try:
        _check(signal)
        value, screened, blocked = await attempt.unpack(signal.payload)
        kind = SIGNALS.get(signal.name, Signed)
        given = kind.parse({} if value is None else value, f'The "{signal.name}" signal')
        given = await check_signal(attempt, given, signal.sent_at)
    except InvalidInput as error:
        return Read(Signed(), refusal=error)
    try:
        left = None if screened else await screen_signal(attempt, given, was_sealed=sealed(signal.payload))
    except InvalidInput as error:
        await attempt.repack(signal.payload, emptied(given), str(error))
        return Read(emptied(given), refusal=error)
    if left:
        given, blocked = left
        await attempt.repack(signal.payload, given, blocked)
    if blocked is not None and isinstance(given, Decision):
        return Read(given, refusal=InvalidInput(blocked))
    return Read(given, blocked)


def _check(signal: Signal) -> None:
    # Only a payload shows that the sender has the embedded server's key.
    if signal.payload == "null" and signal.name not in TIMERS and (refusal := closed_server()):
        raise InvalidInput(refusal)
    if not signal.known:
        raise InvalidInput(f'There is no signal "{signal.name}". {suggest(signal.name, SIGNALS)}')
