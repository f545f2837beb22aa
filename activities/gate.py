"""Examining a call, and recording the ruling on it."""

import asyncio
import secrets
from dataclasses import dataclass, replace
from typing import Any

from pydantic import JsonValue

from outlast.core import entries as e
from outlast.core.calls import MalformedArguments, call_key, read_arguments
from outlast.core.errors import InvalidInput, ToolError
from outlast.core.gate import Facts, judge
from outlast.core.policy import Ruling
from outlast.core.requests import MAX_PENDING, Pending, Request, RequestKind
from outlast.core.rules import Subject
from outlast.core.steps import Planned
from outlast.core.text import clip, describe, head_and_tail, scrub, suggest
from outlast.core.transcript import OpenCall
from outlast.store.journal import Transaction
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Intent, Tool

from .scope import Scope

_THINKING_SECONDS = 30
_PENDING_A_TURN = 128 * 1024
_MAX_PREVIEW = 256 * 1024


@dataclass(frozen=True, slots=True)
class Invalid:
    """A call that cannot run, whatever the policy says."""

    problem: str
    malformed: bool = False


@dataclass(frozen=True, slots=True)
class Valid:
    """`arguments` is the JSON, and `values` is what the function takes."""

    tool: Tool[..., Any]
    arguments: dict[str, JsonValue]
    values: dict[str, Any]
    facts: Facts
    ruling: Ruling
    preview: str | None = None


async def examine(
    scope: Scope, number: int, name: str, text: str, gated: e.Gated | None = None
) -> Valid | Invalid:
    """Validate a call, find out what it would touch, and judge it. `ask_if` runs unless it was `gated`."""
    tool = scope.agent.toolbox.get(name)
    if tool is None:
        return Invalid(f'There is no tool "{clip(name, 80)}". {suggest(name, scope.agent.toolbox)}')
    try:
        arguments = read_arguments(text)
        values = tool.signature.validate(arguments)
        intent = await _intent(scope, number, tool, values)
    except (InvalidInput, ToolError) as error:
        return Invalid(scrub(str(error)), malformed=isinstance(error, MalformedArguments))
    except Exception as error:
        return Invalid(f"The call could not be examined: {describe(error)}")
    facts = Facts(
        tool=name,
        subjects=intent.subjects or (Subject(act="tool", target=name),),
        read_only=tool.read_only,
        doubt=intent.doubt,
        ask_if=gated.ask_if if gated else await _ask_if(scope, number, tool, values),
        denied=scope.denials.get(call_key(name, text)) if scope.denials and not gated else None,
    )
    valid = Valid(tool, arguments, values, facts, judge(scope.gate, facts))
    if valid.ruling.effect == "ask" and intent.preview and not gated:
        return replace(valid, preview=await _preview(intent))
    return valid


async def _intent(scope: Scope, number: int, tool: Tool[..., Any], values: dict[str, Any]) -> Intent:
    if tool.intent is None:
        return Intent()
    async with asyncio.timeout(_THINKING_SECONDS):
        return await tool.inspect(scope.tool_context(number, tool.name), values)


async def _ask_if(scope: Scope, number: int, tool: Tool[..., Any], values: dict[str, Any]) -> bool | None:
    if tool.ask_if is None:
        return None
    try:
        async with asyncio.timeout(_THINKING_SECONDS):
            return bool(await call_function(tool.ask_if, scope.tool_context(number, tool.name), **values))
    except Exception:
        return True


async def _preview(intent: Intent) -> str | None:
    try:
        async with asyncio.timeout(_THINKING_SECONDS):
            return (
                head_and_tail(scrub(await call_function(intent.preview)), _MAX_PREVIEW)
                if intent.preview
                else None
            )
    except Exception as error:
        return f"There is no preview: {describe(error)}"


def admit(tx: Transaction, scope: Scope, call: OpenCall, examined: Valid | Invalid) -> Planned | None:
    """Record the ruling on a new call. A call that may not run gets its result here."""
    name = clip(call.call.name, 80)
    if isinstance(examined, Invalid):
        ruling = Ruling(effect="deny", reason=clip(examined.problem, 2000))
        tx.append(e.Gated(call=call.number, tool=name, ruling=ruling, malformed=examined.malformed))
        refuse(tx, call, examined)
        return None
    facts, tool = examined.facts, examined.tool
    tx.append(
        e.Gated(
            call=call.number, tool=name, ruling=examined.ruling, subjects=facts.subjects, ask_if=facts.ask_if
        )
    )
    if examined.ruling.effect == "deny":
        refuse(tx, call, examined)
        return None
    request = ask_approval(tx, scope, call, examined) if examined.ruling.effect == "ask" else None
    lane = "alone" if not tool.read_only else "quick" if tool.quick and not request else "together"
    return Planned(call=call.number, tool=name, lane=lane, request=request)


def refuse(tx: Transaction, call: OpenCall, examined: Valid | Invalid) -> None:
    if isinstance(examined, Invalid):
        settle(tx, call, "invalid", examined.problem)
    else:
        settle(tx, call, "denied", f"Denied: {examined.ruling.reason}.")


def settle(tx: Transaction, call: OpenCall, status: e.CallStatus, text: str) -> None:
    """Give a call its result."""
    tx.append(e.Returned(call=call.number, tool=clip(call.call.name, 80), status=status, text=text))


def ask_approval(tx: Transaction, scope: Scope, call: OpenCall, valid: Valid) -> Pending:
    details = {"subjects": valid.facts.subjects, "rule": valid.ruling.rule, "preview": valid.preview}
    return ask(tx, scope, call, "approval", valid.ruling.reason, **details)


def ask(
    tx: Transaction, scope: Scope, call: OpenCall, kind: RequestKind, reason: str, **details: Any
) -> Pending:
    request = Request(
        request_id=f"req_{secrets.token_hex(8)}",
        run_id=tx.run_id,
        kind=kind,
        tool=call.call.name,
        arguments=read_arguments(call.arguments),
        reason=reason,
        call=call.number,
        opened_at=tx.now,
        expires_at=tx.now + scope.gate.request_timeout,
        taint=tx.state.taint,
        **details,
    )
    tx.append(e.Requested(request=request))
    return request.pending(min(MAX_PENDING, _PENDING_A_TURN // len(tx.state.transcript.calls)))
