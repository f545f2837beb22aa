"""Finding out what a call would do, and judging it. Nothing here touches the store."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.toolboxes import Toolbox
from outlast.base.errors import InvalidInput, ToolError
from outlast.base.text import clip, head_and_tail, scrub, suggest
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.policy.gate import Facts, judge, taints_in_turn
from outlast.core.policy.policy import Ruling
from outlast.core.policy.rules import Subject
from outlast.core.policy.taint import Taint
from outlast.core.replies.calls import MAX_CALLS_A_TURN, MalformedArguments, call_key, read_arguments
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Intent, Tool

_THINKING_SECONDS = 30
_IN_DOUBT = "the same call was interrupted earlier and may have taken effect"
_MAX_PREVIEW = 256 * 1024


@dataclass(frozen=True, slots=True)
class Invalid:
    """A call that cannot run, whatever the policy says."""

    problem: str
    malformed: bool = False


@dataclass(frozen=True, slots=True)
class Valid:
    """`values` are the arguments as the function takes them."""

    tool: Tool[..., Any]
    values: dict[str, Any]
    facts: Facts
    intent: Intent


@dataclass(frozen=True, slots=True)
class Judged:
    """`shown` is what a person sees beside the arguments: a preview, a question or a plan."""

    valid: Valid
    taint: Taint
    ruling: Ruling
    shown: str | None = None

    @classmethod
    def of(cls, scope: RunContext, valid: Valid, taint: Taint) -> "Judged":
        return cls(valid, taint, judge(scope.gate, valid.facts, taint))


async def examine(
    scope: RunContext, number: int, name: str, text: str, gated: e.CallJudged | None = None
) -> Valid | Invalid:
    """Validate a call and find out what it would touch. `ask_if` runs unless the call was `gated` before."""
    try:
        valid = validate(scope, await scope.host.toolboxes.load(scope.agent), name, text, gated)
        if isinstance(valid, Invalid):
            return valid
        tool, values, facts = valid.tool, valid.values, valid.facts
        if tool.intent:
            ctx = scope.tool_context(number, name)
            intent = await _think(scope, tool.inspect, ctx, values)
            doubt = facts.doubt or (intent.doubt and ctx.redactor.error(intent.doubt))
            facts = replace(facts, subjects=intent.subjects or facts.subjects, doubt=doubt)
            valid = Valid(tool, values, facts, intent)
    except Exception as error:
        return _invalid(scope, error)
    if tool.ask_if and not gated:
        return replace(valid, facts=replace(facts, ask_if=await _ask_if(scope, number, tool, values)))
    return valid


def validate(
    scope: RunContext, toolbox: Toolbox, name: str, text: str, gated: e.CallJudged | None
) -> Valid | Invalid:
    """The part of `examine` that waits for nothing. It is the whole, for a gated call with no `intent`."""
    if (tool := toolbox.get(name)) is None:
        return Invalid(f'There is no tool "{clip(name, 80)}". {suggest(name, toolbox)}')
    try:
        values = tool.signature.validate(read_arguments(text))
    except Exception as error:
        return _invalid(scope, error)
    key = call_key(name, text) if (scope.denials or scope.doubts) and not gated else ""
    facts = Facts(
        tool=name,
        subjects=(Subject(act="tool", target=name),),
        read_only=tool.read_only,
        sends=tool.sends,
        reads=Taint(private=tool.private, untrusted=tool.untrusted),
        for_person=tool.request,
        doubt=_IN_DOUBT if key in scope.doubts else None,
        ask_if=gated.ask_if if gated else None,
        denied=scope.denials.get(key),
    )
    return Valid(tool, values, facts, Intent())


def _invalid(scope: RunContext, error: Exception) -> Invalid:
    redactor = scope.host.redactor
    if isinstance(error, InvalidInput | ToolError):
        return Invalid(redactor.problem(scrub(str(error))), malformed=isinstance(error, MalformedArguments))
    return Invalid(f"The call could not be examined: {redactor.describe(error)}")


async def judge_turn(scope: RunContext, calls: Sequence[Call], first: int) -> list[Judged | Invalid]:
    """Examine and judge all of a reply's calls, which are numbered from `first`."""
    work = [
        examine(scope, n, call.name, call.arguments) for n, call in enumerate(calls[:MAX_CALLS_A_TURN], first)
    ]
    examined = [await work[0]] if len(work) == 1 else await asyncio.gather(*work)
    facts = [each.facts for each in examined if isinstance(each, Valid)]
    taints = iter(taints_in_turn(scope.gate, facts, scope.taint))
    judged = [
        await _show(scope, Judged.of(scope, each, next(taints))) if isinstance(each, Valid) else each
        for each in examined
    ]
    too_many = Invalid(f"Not run: a reply may make at most {MAX_CALLS_A_TURN} calls.")
    return judged + [too_many] * (len(calls) - len(judged))


async def _show(scope: RunContext, judged: Judged) -> Judged:
    valid = judged.valid
    if judged.ruling.effect != "ask":
        return judged
    if valid.tool.request:
        return replace(judged, shown=await valid.tool.run(scope.tool_context(), valid.values))
    try:
        preview = valid.intent.preview and head_and_tail(
            scope.host.redactor.result(scrub(await _think(scope, valid.intent.preview))), _MAX_PREVIEW
        )
    except Exception as error:
        preview = f"There is no preview: {scope.host.redactor.describe(error)}"
    return replace(judged, shown=preview)


async def _ask_if(
    scope: RunContext, number: int, tool: Tool[..., Any], values: dict[str, Any]
) -> bool | None:
    try:
        return tool.ask_if and bool(
            await _think(scope, tool.ask_if, scope.tool_context(number, tool.name), **values)
        )
    except Exception:
        return True


async def _think(scope: RunContext, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    async with asyncio.timeout(_THINKING_SECONDS):
        with redacted_logs(scope.host.redactor):
            return await call_function(function, *args, **kwargs)
