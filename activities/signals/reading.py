"""Reading a signal's payload, as the sender gave it and then as the hooks leave it."""

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.replays import check_signal, closed_server
from outlast.activities.runtime.screening import screen_signal
from outlast.base.errors import InvalidInput
from outlast.base.text import suggest
from outlast.core.protocol.signals import SIGNALS, Decision, Signed, Steer
from outlast.core.protocol.steps import Signal

# The workflow posts these itself. From outside, they are not `known`.
TIMERS = ("tick", "deadline")


async def read(attempt: Attempt, signal: Signal) -> tuple[Signed, str | None]:
    """The payload, and why the hooks blocked it if it is a message and they did. Raises `InvalidInput`."""
    if not isinstance(given := await _parse(attempt, signal), Steer | Decision):
        return given, None
    screened, blocked = await screen_signal(attempt, given)
    if screened != given:
        await attempt.repack(signal.payload, screened)
    if blocked is not None and isinstance(given, Decision):
        raise InvalidInput(blocked)
    return screened, blocked


async def _parse(attempt: Attempt, signal: Signal) -> Signed:
    # Only a payload shows that the sender has the embedded server's key.
    if signal.payload == "null" and signal.name not in TIMERS and (refusal := closed_server()):
        raise InvalidInput(refusal)
    if not signal.known:
        raise InvalidInput(f'There is no signal "{signal.name}". {suggest(signal.name, SIGNALS)}')
    payload = await attempt.unpack(signal.payload)
    given = SIGNALS.get(signal.name, Signed).parse(
        {} if payload is None else payload, f'The "{signal.name}" signal'
    )
    return await check_signal(attempt, given, signal.sent_at)
