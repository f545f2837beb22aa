"""Looking at a call again when someone approves it: it may be edited, or its agent redeployed."""

import json
from dataclasses import replace
from itertools import chain, repeat
from typing import NamedTuple

from pydantic import JsonValue

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.run import RunContext
from outlast.base.text import canonical
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.requests import Request
from outlast.core.protocol.signals import Decision

from .judge import UNEXAMINED, Invalid, Judged, examine, preview, read_call


class Rechecked(NamedTuple):
    """`found` is None when there was nothing to check, or the check is left until the call runs."""

    found: Judged | Invalid | None = None
    edited: bool = False


async def recheck(attempt: Attempt, given: Decision) -> Rechecked:
    """Edited arguments are judged as if the model had written them."""

    def look(state: RunState) -> tuple[Request, e.CallJudged | None] | None:
        request = state.requests.get(given.request_id)
        return (request, state.transcript.calls[request.call].gated) if request else None

    seen = await attempt.peek(look) if given.decision == "approve" else None
    if seen is None or (request := seen[0]).kind != "approval":
        return Rechecked()
    text = arguments_meant(request, given)
    edited = given.arguments is not None and canonical(given.arguments) != canonical(request.arguments)
    try:
        run = await attempt.peek(
            lambda state: attempt.run_context(state, state.transcript.calls.get(request.call))
        )
        if run.prepared and run.prepared.host not in (None, attempt.worker.host):
            return await _away_from_workspace(run, request, text, edited=edited)
        gated = None if edited else seen[1]
        found = await examine(run, request.call, request.tool or "", text, gated)
    except (Outage, UnknownAgent) as outage:
        # A retry would hold up every signal behind this one.
        return Rechecked(Invalid(f"{UNEXAMINED} {outage.message}") if edited else None, edited)
    if isinstance(found, Invalid):
        return Rechecked(found, edited)
    judged = Judged.of(run, found, request.taint)
    return Rechecked(replace(judged, shown=await preview(run, found)) if edited else judged, edited)


def arguments_meant(request: Request, given: Decision) -> str:
    """Keys keep the model's order. It can matter, as in a sort, and an edit loses it on its way here."""
    meant = request.arguments if given.arguments is None else _in_order(given.arguments, request.arguments)
    return json.dumps(meant, separators=(",", ":"), ensure_ascii=False)


def _in_order(new: JsonValue, old: JsonValue) -> JsonValue:
    if isinstance(new, dict) and isinstance(old, dict):
        return {key: _in_order(new[key], old.get(key)) for key in old | new if key in new}
    if isinstance(new, list) and isinstance(old, list):
        return list(map(_in_order, new, chain(old, repeat(None))))
    return new


async def _away_from_workspace(run: RunContext, request: Request, text: str, *, edited: bool) -> Rechecked:
    """Only a tool's `intent` needs the workspace, unless its arguments are new."""
    if edited:
        host = run.prepared and run.prepared.host
        problem = f'{UNEXAMINED} no worker on "{host}", which has the workspace, answered.'
        return Rechecked(Invalid(problem), True)
    read = await read_call(run, request.tool or "", text)
    return Rechecked(read if isinstance(read, Invalid) else None)
