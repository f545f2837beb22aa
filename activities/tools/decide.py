"""Deciding requests: who may, whether that is enough, and what becomes of the call."""

import contextlib
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip
from outlast.core.context.results import IN_DOUBT
from outlast.core.log import entries as e
from outlast.core.policy.approvers import Approver, in_words, still_needed, why_not_counted, why_not_eligible
from outlast.core.policy.rules import Subject
from outlast.core.protocol.requests import CHOICES, Pending, Request
from outlast.core.protocol.signals import Ack, Decision, Steer
from outlast.core.replies.calls import read_arguments
from outlast.store.journal import Transaction

from .gate import ask_approval, for_history
from .judge import Invalid, Judged
from .recheck import Rechecked, arguments_meant
from .recover import LATE_RESULT_VIA

Told = tuple[e.CallStatus, str]
_COVERED = "A remembered rule covers it."


@dataclass(slots=True)
class Deciding:
    """The decisions of one transaction. `closed` and `changed` gather what the workflow must hear of them."""

    tx: Transaction
    attempt: Attempt
    closed: dict[str, bool] = field(default_factory=dict)
    changed: dict[str, Pending] = field(default_factory=dict)

    def expire(self, now: datetime) -> None:
        for request in list(self.tx.state.requests.values()):
            if request.expires_at <= now:
                self._close(request, decision="expired")

    def decide(self, given: Decision, rechecked: Rechecked) -> Ack:
        """Raises `InvalidInput`, and leaves the request open, when the decision does not fit it."""
        request = _open_request(self.tx, given.request_id)
        _check_form(request, given)
        late = given.via == LATE_RESULT_VIA and self.tx.state.transcript.calls[request.call].late_result
        if not (late and given.decision == "completed"):
            _refuse_if(why_not_eligible(request.required, given.by, given.roles))
        found, edited = rechecked
        if found and (isinstance(found, Invalid) or found.ruling.effect == "deny"):
            return self._cannot_run(request, found, edited=edited)
        if isinstance(found, Judged) and edited:
            return self._edit(request, given, found)
        if given.arguments is not None and canonical(given.arguments) != canonical(request.arguments):
            raise InvalidInput("The edit could not be judged. Send it again.")
        if request.required and given.decision in ("approve", "retry"):
            _refuse_if(why_not_counted(request.needs, request.approved_by, given.by or "", given.roles))
            if still_needed(request.needs, [_approver(given)]):
                return self._count(request.request_id, request, given)
        return self._settle(request, given, request.subjects)

    def answer(self, message: Steer) -> bool:
        """Take a message as the answer to the oldest open question, if there is one."""
        for request in self.tx.state.requests.values():
            if request.kind == "question":
                who = {"by": message.by, "via": message.via, "reason": e.ANSWERED_BY_MESSAGE}
                self._close(request, None, decision="answer", text=message.text, **who)
                return True
        return False

    def _cannot_run(self, request: Request, found: Judged | Invalid, *, edited: bool) -> Ack:
        invalid = isinstance(found, Invalid)
        why = found.problem if isinstance(found, Invalid) else f"{found.ruling.reason}."
        if edited:
            why = why.removeprefix("The arguments are not valid: ")
            raise InvalidInput(
                f"The edited {'arguments are not valid' if invalid else 'call is denied'}: {why}"
            )
        text = f"The call can no longer run, so it was withdrawn. The model was told: {clip(why, 1000)}"
        told: Told = ("invalid", why) if invalid else ("denied", f"Denied: {why}")
        self._close(request, told, decision="withdrawn", text=text)
        return Ack(accepted=False, reason=text)

    def _edit(self, request: Request, given: Decision, edit: Judged) -> Ack:
        """The edited call gets a request of its own, unless the editor has seen all and is enough."""
        facts, required = edit.valid.facts, edit.ruling.required
        changes = {
            "arguments": read_arguments(arguments_meant(request, given)),
            "ask_if": facts.ask_if,
            "required": required,
        }
        unseen = facts.done_at or (edit.valid.intent.preview and facts.subjects != request.subjects)
        if not unseen and not still_needed(required, [_approver(given)]):
            return self._settle(request, given, facts.subjects, subjects=facts.subjects, **changes)
        if given.remember:
            raise InvalidInput('This edit needs another look, so it cannot go with "remember".')
        call = self.tx.state.transcript.calls[request.call]
        self.tx.append(e.Decided(**{**_fields(given), **changes, "decision": "edited"}, call=call.number))
        opened = ask_approval(self.tx, self.attempt.run_context(self.tx.state, call), call, edit)
        if not unseen and not why_not_eligible(required, given.by, given.roles):
            return self._count(request.request_id, self.tx.state.requests[opened.request_id], given)
        self.changed[request.request_id] = opened
        wanted = f"It needs {in_words(required)}" if required else "Look at what it would do, and decide"
        reason = f"The edited call has a new request, {opened.request_id}. {wanted}."
        return Ack(accepted=True, reason=reason, open_request=opened.request_id)

    def _count(self, was: str, request: Request, given: Decision) -> Ack:
        who = given.model_dump(include={"by", "via", "reason", "roles"})
        self.tx.append(e.Approved(request_id=request.request_id, call=request.call, **who))
        now = self.changed[was] = for_history(self.tx, self.tx.state.requests[request.request_id])
        reason = f"The approval counts, and request {now.request_id} still needs {in_words(now.needs)}."
        return Ack(accepted=True, reason=reason, open_request=now.request_id)

    def _settle(self, request: Request, given: Decision, touched: tuple[Subject, ...], **edit: object) -> Ack:
        covered = (*touched, Subject(act="tool", target=request.tool or ""))
        for rule in given.remember:
            if rule.effect != "allow" or not any(map(rule.matches, covered)):
                asked = ", ".join(map(str, touched[:5]))
                raise InvalidInput(
                    f'A remembered rule must allow the request ({asked}), and "{rule}" does not.'
                )
        self._close(request, None, **{**_fields(given), "arguments": None, **edit})
        if given.remember:
            with contextlib.suppress(UnknownAgent):
                self._close_covered(given)
        return Ack(accepted=True)

    def _close_covered(self, given: Decision) -> None:
        """Approve the turn's other requests that the rules just remembered would have let through."""
        state = self.tx.state
        for other in list(state.requests.values()):
            gate = self.attempt.run_context(state, state.transcript.calls[other.call]).gate
            rulings = (gate.judge_subject(subject, tool=other.tool) for subject in other.subjects)
            if (
                other.kind == "approval"
                and not other.firm
                and all(each.effect == "allow" for each in rulings)
            ):
                self._close(other, decision="approve", by=given.by, via=given.via, reason=_COVERED)

    def _close(self, request: Request, told: Told | None = None, **fields: Any) -> None:
        call = self.tx.state.transcript.calls[request.call]
        entry = self.tx.append(e.Decided(**{**fields, "request_id": request.request_id}, call=request.call))
        if told := told or _result(request, entry, call.late_result):
            self.tx.answer(call, *told, blocked_send=request.interlock)
        self.closed[request.request_id] = told is None


def _fields(given: Decision) -> dict[str, Any]:
    return {name: value for name, value in given if name in e.Decided.model_fields}


def _approver(given: Decision) -> Approver:
    return Approver(by=given.by or "", roles=given.roles)


def _refuse_if(reason: str | None) -> None:
    if reason:
        raise InvalidInput(reason)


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
    if given.remember and request.required:
        raise InvalidInput('This request needs named approvers, and "remember" cannot stand in for them.')
    if given.decision in ("answer", "revise") and not (given.text or "").strip():
        raise InvalidInput(f'"{given.decision}" needs a "text".')


def _result(request: Request, entry: e.Decided, late: e.LateResult | None) -> Told | None:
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
