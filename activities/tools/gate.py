"""Recording what is to become of a call: a ruling, a request or a result."""

import secrets
from typing import Any

from outlast.activities.runtime.run import RunContext
from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.approvers import Approval
from outlast.core.policy.policy import Ruling
from outlast.core.protocol.requests import MAX_PENDING, Pending, Request, RequestKind
from outlast.core.protocol.steps import WAIT_TOOL, PendingCall
from outlast.core.replies.calls import read_arguments
from outlast.store.journal import Transaction

from .judge import Invalid, Judged

_PENDING_A_TURN = 128 * 1024


def admit(tx: Transaction, run: RunContext, call: OpenCall, judged: Judged | Invalid) -> PendingCall | None:
    """Record the ruling on a new call. A call that may not run gets its result here."""
    name = clip(call.call.name, 80)
    if isinstance(judged, Invalid):
        ruling = Ruling(effect="deny", reason=clip(judged.problem, 2000))
        tx.append(e.CallJudged(call=call.number, tool=name, ruling=ruling, malformed=judged.malformed))
        refuse(tx, call, judged)
        return None
    facts, tool, ruling = judged.valid.facts, judged.valid.tool, judged.ruling
    known: dict[str, Any] = {
        "subjects": facts.subjects,
        "read_only": facts.read_only and not tool.delegates,
        "ask_if": facts.ask_if,
    }
    tx.append(e.CallJudged(call=call.number, tool=name, ruling=ruling, **known))
    if ruling.effect == "deny":
        refuse(tx, call, judged)
        return None
    request: Pending | None
    if tool.request:
        tx.append(e.Dispatched(call=call.number, tool=name, step="", attempt=0, repeatable=True))
        required = ruling.required if tool.request == "plan" else ()
        request = ask(tx, run, call, tool.request, ruling.reason, required, text=judged.shown)
    else:
        request = ask_approval(tx, run, call, judged) if ruling.effect == "ask" else None
    alone = not facts.read_only or tool.name == WAIT_TOOL
    return PendingCall(
        call=call.number,
        tool=name,
        lane="agent" if tool.delegates else "alone" if alone else "together",
        local=run.worker.local_tools and not request and run.worker.steps.calls.answers_quickly(tool),
        request=request,
    )


def refuse(tx: Transaction, call: OpenCall, judged: Judged | Invalid) -> None:
    if isinstance(judged, Invalid):
        tx.answer(call, "invalid", judged.problem)
    else:
        text = f"Denied: {judged.ruling.reason}. {judged.advice}".rstrip()
        tx.answer(call, "denied", text, blocked_send=judged.ruling.interlock)


def ask_approval(tx: Transaction, run: RunContext, call: OpenCall, judged: Judged) -> Pending:
    ruling = judged.ruling
    details = {"rule": ruling.rule, "firm": ruling.firm, "interlock": ruling.interlock, "taint": judged.taint}
    versions = {path: use.before for path, use in judged.valid.files.items()}
    shown = {"subjects": judged.valid.facts.subjects, "preview": judged.shown, "versions": versions}
    return ask(tx, run, call, "approval", ruling.reason, ruling.required, **shown, **details)


def ask(
    tx: Transaction,
    run: RunContext,
    call: OpenCall,
    kind: RequestKind,
    reason: str,
    required: tuple[Approval, ...],
    **details: Any,
) -> Pending:
    request = Request(
        request_id=f"req_{secrets.token_hex(8)}",
        run_id=tx.run_id,
        kind=kind,
        tool=call.call.name,
        arguments=read_arguments(call.arguments),
        reason=reason,
        required=required,
        needs=required,
        call=call.number,
        opened_at=tx.now,
        expires_at=tx.now + run.gate.request_timeout,
        **{"taint": tx.state.taint, **details},
    )
    tx.append(e.Requested(request=request))
    return for_history(tx, request)


def for_history(tx: Transaction, request: Request) -> Pending:
    return request.pending(min(MAX_PENDING, _PENDING_A_TURN // len(tx.state.transcript.calls)))
