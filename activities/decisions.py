"""Closing requests. Each function returns the requests that it closed, and whether their calls are to run."""

from datetime import datetime

from outlast.core import entries as e
from outlast.core.errors import InvalidInput
from outlast.core.requests import CHOICES, Decision, Request
from outlast.core.text import clip
from outlast.store.journal import Transaction
from outlast.store.queries import find_request

from .gate import settle
from .tools import IN_DOUBT


def expire(tx: Transaction, now: datetime) -> dict[str, bool]:
    closed: dict[str, bool] = {}
    for request in list(tx.state.requests.values()):
        if request.expires_at <= now:
            closed |= _close(
                tx, request, e.Decided(request_id=request.request_id, call=request.call, decision="expired")
            )
    return closed


def decide(tx: Transaction, given: Decision) -> dict[str, bool]:
    request = tx.state.requests.get(given.request_id)
    if request is None:
        tx.flush()
        found = find_request(tx.connection, given.request_id)
        decided = found[1] if found and found[0].run_id == tx.run_id else None
        raise InvalidInput(
            decided.lost_to() if decided else f'The run has no request "{clip(given.request_id, 80)}".'
        )
    if tx.state.segment.stop:
        raise InvalidInput("The run is stopping.")
    if given.decision not in (choices := CHOICES[request.kind]):
        raise InvalidInput(
            f'A request for {request.kind} takes {" or ".join(choices)}, not "{given.decision}".'
        )
    if given.arguments is not None or given.remember:
        raise InvalidInput("This request takes no arguments and no rules to remember.")
    entry = e.Decided(call=request.call, **given.model_dump(exclude={"remember"}))
    return _close(tx, request, entry)


def _close(tx: Transaction, request: Request, entry: e.Decided) -> dict[str, bool]:
    call = tx.state.transcript.calls[request.call]
    tx.append(entry)
    runs = entry.decision in ("approve", "retry")
    because = f" Reason: {entry.reason}" if entry.reason else ""
    if entry.decision == "completed":
        settle(
            tx, call, "ok", entry.text or call.late_result or "A person confirmed that the call took effect."
        )
    elif request.kind == "recovery" and not runs:
        text = f"The call was interrupted and was not run again. {IN_DOUBT}"
        settle(tx, call, "interrupted", text + because)
    elif entry.decision == "expired":
        settle(tx, call, "denied", "Denied: nobody answered the request in time.")
    elif not runs:
        settle(tx, call, "denied", f"Denied by a person.{because}")
    return {request.request_id: runs}
