"""Closing requests. Each function returns the requests that it closed, and whether their calls are to run."""

from datetime import datetime

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip
from outlast.core.context.results import IN_DOUBT
from outlast.core.log import entries as e
from outlast.core.policy.rules import Subject
from outlast.core.protocol.requests import CHOICES, Request
from outlast.core.protocol.signals import Decision
from outlast.core.replies.calls import read_arguments
from outlast.store.journal import Transaction

from .judge import Invalid, Judged, examine
from .recover import LATE_RESULT_VIA

Closed = dict[str, bool]


async def examine_edit(attempt: Attempt, given: Decision) -> Judged | Invalid | None:
    """Validate and judge edited arguments as if the model had written them. None when there is no edit."""

    def look(tx: Transaction) -> tuple[RunContext, Request, e.CallJudged | None] | None:
        request = tx.state.requests.get(given.request_id)
        if request is None or request.kind != "approval" or canonical(request.arguments) == text:
            return None
        return RunContext.of(attempt.worker, tx.state), request, tx.state.transcript.calls[request.call].gated

    text = canonical(given.arguments)
    try:
        if given.arguments is None or (found := await attempt.transact(look)) is None:
            return None
    except UnknownAgent as error:
        # A retry would hold up every signal behind this one.
        return Invalid(error.message)
    run, request, gated = found
    if run.prepared and run.prepared.host not in (None, attempt.worker.host):
        return Invalid(
            f'no worker on "{run.prepared.host}", which has the workspace, answered to judge them.'
        )
    try:
        edit = await examine(run, request.call, request.tool or "", text, gated)
    except Outage as outage:
        return Invalid(outage.message)
    return edit if isinstance(edit, Invalid) else Judged.of(run, edit, request.taint)


def expire(tx: Transaction, now: datetime) -> Closed:
    closed: Closed = {}
    for request in list(tx.state.requests.values()):
        if request.expires_at <= now:
            entry = e.Decided(request_id=request.request_id, call=request.call, decision="expired")
            closed |= _close(tx, request, entry)
    return closed


def decide(tx: Transaction, attempt: Attempt, given: Decision, edit: Judged | Invalid | None) -> Closed:
    """Raises `InvalidInput`, and leaves the request open, when the decision does not fit it."""
    request = _open_request(tx, given.request_id)
    _check_form(request, given)
    if isinstance(edit, Invalid):
        raise InvalidInput(f"The edited arguments are not valid: {edit.problem}")
    if edit and edit.ruling.effect == "deny":
        raise InvalidInput(f"The edited call is denied: {edit.ruling.reason}.")
    subjects = edit.valid.facts.subjects if edit else request.subjects
    covered = (*subjects, Subject(act="tool", target=request.tool or ""))
    for rule in given.remember:
        if rule.effect != "allow" or not any(map(rule.matches, covered)):
            asked = ", ".join(map(str, subjects[:5]))
            raise InvalidInput(f'A remembered rule must allow the request ({asked}), and "{rule}" does not.')
    entry = e.Decided(
        **{**dict(given), "arguments": edit and read_arguments(canonical(given.arguments))},
        call=request.call,
        subjects=subjects if edit else None,
    )
    closed = _close(tx, request, entry)
    return closed | _close_covered(tx, attempt, given) if given.remember else closed


def _open_request(tx: Transaction, request_id: str) -> Request:
    if request := tx.state.requests.get(request_id):
        if tx.state.segment.stop:
            raise InvalidInput("The run is stopping.")
        return request
    found = tx.request(request_id)
    decided = found[1] if found and found[0].run_id == tx.run_id else None
    raise InvalidInput(decided.lost_to() if decided else f'The run has no request "{clip(request_id, 80)}".')


def _check_form(request: Request, given: Decision) -> None:
    if given.decision not in (choices := CHOICES[request.kind]):
        raise InvalidInput(
            f'This {request.kind} request takes {" or ".join(choices)}, not "{given.decision}".'
        )
    approves_a_call = request.kind == "approval" and given.decision == "approve"
    if (given.arguments is not None or given.remember) and not approves_a_call:
        raise InvalidInput('"arguments" and "remember" go only with approving a call.')
    if given.decision in ("answer", "revise") and not (given.text or "").strip():
        raise InvalidInput(f'"{given.decision}" needs a "text".')


def _close_covered(tx: Transaction, attempt: Attempt, given: Decision) -> Closed:
    """Approve the turn's other requests that would not have been raised under the rules just remembered."""
    try:
        gate = RunContext.of(attempt.worker, tx.state).gate
    except UnknownAgent:
        return {}
    closed: Closed = {}
    for other in list(tx.state.requests.values()):
        rulings = (gate.judge_subject(subject, tool=other.tool) for subject in other.subjects)
        if (
            other.kind == "approval"
            and not other.firm
            and all(ruling.effect == "allow" for ruling in rulings)
        ):
            who = {"by": given.by, "via": given.via, "reason": "A remembered rule covers it."}
            entry = e.Decided(request_id=other.request_id, call=other.call, decision="approve", **who)
            closed |= _close(tx, other, entry)
    return closed


def _close(tx: Transaction, request: Request, entry: e.Decided) -> Closed:
    call = tx.state.transcript.calls[request.call]
    tx.append(entry)
    if result := _result(request, entry, call.late_result):
        tx.answer(call, *result, blocked_send=request.interlock)
    return {request.request_id: result is None}


def _result(request: Request, entry: e.Decided, late: e.LateResult | None) -> tuple[e.CallStatus, str] | None:
    """What the model is told, or None when the call is to run."""
    because = f" Reason: {entry.reason}" if entry.reason else ""
    match request.kind, entry.decision:
        case ("approval", "approve") | ("recovery", "retry"):
            return None
        case _, "completed" if late and entry.via == LATE_RESULT_VIA:
            return late.status, late.text
        case _, "completed":
            return "ok", entry.text or (
                late.text if late else ""
            ) or "A person confirmed that the call took effect."
        case "recovery", _:
            return "interrupted", f"The call was interrupted and was not run again. {IN_DOUBT}{because}"
        case _, "expired":
            return "denied", "Denied: nobody answered the request in time."
        case "question", _:
            return "ok", entry.text or ""
        case "plan", "approve":
            return "ok", f"A person approved the plan. Carry it out.{because}"
        case "plan", "revise":
            return "ok", f"The plan is not approved yet. Revise it and propose it again: {entry.text}"
    return "denied", f"Denied by a person.{because}"
