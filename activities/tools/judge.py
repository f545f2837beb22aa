"""Finding out what a call would do, and judging it. Nothing here touches the store."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from outlast.activities.runtime.resolving import resolve
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import InvalidInput, ToolError
from outlast.base.text import clip, head_and_tail, scrub, suggest
from outlast.core.context.file_versions import FileUse
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.policy.approvers import Approval
from outlast.core.policy.gate import Facts, advice, judge, taints_in_turn
from outlast.core.policy.policy import Ruling
from outlast.core.policy.rules import Subject
from outlast.core.policy.taint import Taint
from outlast.core.protocol.steps import WITHDRAW_TOOL
from outlast.core.replies.calls import MAX_CALLS_A_TURN, MalformedArguments, call_key, read_arguments
from outlast.hooks import HookCall
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Intent, Tool
from outlast.toolkit.withdrawing import withdraw_call

_USER_CODE_SECONDS = 30
_IN_DOUBT = "the same call was interrupted earlier and may have taken effect"
UNEXAMINED = "The call could not be examined:"
_MAX_PREVIEW = 256 * 1024


@dataclass(frozen=True, slots=True)
class Invalid:
    """A call that cannot run, whatever the policy says."""

    problem: str
    malformed: bool = False


@dataclass(frozen=True, slots=True)
class Valid:
    """`values` are the arguments as the function takes them, and `files` those that its preview has read."""

    tool: Tool[..., Any]
    values: dict[str, Any]
    facts: Facts
    intent: Intent
    key: str
    files: Mapping[str, FileUse]
    number: int


@dataclass(frozen=True, slots=True)
class Judged:
    """`shown` is what a person sees beside the arguments: a preview, a question or a plan.

    `advice` tells the model what is allowed, when the call is denied.
    """

    valid: Valid
    taint: Taint
    ruling: Ruling
    shown: str | None = None
    advice: str = ""

    @classmethod
    def of(cls, run: RunContext, valid: Valid, taint: Taint) -> "Judged":
        if valid.tool.name == WITHDRAW_TOOL:
            return cls(valid, taint, Ruling(effect="allow", reason="a call may always be withdrawn"))
        if valid.tool.must_not_repeat:
            valid = replace(valid, facts=replace(valid.facts, done_at=run.done_at(valid.key)))
        ruling = judge(run.gate, valid.facts, taint)
        return cls(
            valid, taint, ruling, advice=advice(run.gate, valid.facts) if ruling.effect == "deny" else ""
        )


async def read_call(run: RunContext, name: str, text: str) -> tuple[Tool[..., Any], dict[str, Any]] | Invalid:
    """The tool, and the arguments as its function takes them."""
    agent = await resolve(run)
    toolbox = await run.worker.toolboxes.load(agent)
    # An agent with no tools can take over a conversation that has open calls.
    if (tool := toolbox.get(name, withdraw_call if name == WITHDRAW_TOOL else None)) is None:
        catalog = run.catalog(agent, toolbox)
        if (tool := catalog.search_tool(name)) is None:
            return Invalid(f'There is no tool "{clip(name, 80)}". {suggest(name, catalog.offered)}')
    try:
        validate = partial(tool.signature.validate, read_arguments(text))
        return tool, validate() if getattr(tool.signature, "plain", False) else await _call_user_code(
            run, validate
        )
    except Exception as error:
        return _invalid(run, error)


async def examine(
    run: RunContext, number: int, name: str, text: str, gated: e.CallJudged | None = None
) -> Valid | Invalid:
    """Validate a call and find out what it would touch. `ask_if` runs unless the call was `gated` before.

    When `ask_if` raises, the call is invalid, since nobody knows who would have had to approve it.
    """
    if isinstance(read := await read_call(run, name, text), Invalid):
        return read
    tool, values = read
    screened = partial(_screened, run, number, name, values)
    try:
        ctx = run.tool_context(number, name) if tool.intent or tool.ask_if else None
        intent = await _call_user_code(run, tool.inspect, ctx, values) if tool.intent else Intent()
    except Exception as error:
        invalid = _invalid(run, error)
        return replace(invalid, problem=await screened(invalid.problem))
    asks, doubt = gated.ask_if if gated else None, intent.doubt and run.redactor.error(intent.doubt)
    if tool.ask_if and not gated:
        try:
            asks = _read_ask_if(await _call_user_code(run, tool.ask_if, ctx, **values))
        except Exception as error:
            return Invalid(await screened(f'The ask_if of "{name}" raised {run.redactor.describe(error)}'))
    doubt = doubt and await screened(doubt)
    key = call_key(name, text) if run.denials or run.doubts or tool.must_not_repeat else ""
    facts = Facts(
        tool=name,
        subjects=intent.subjects or (Subject(act="tool", target=name),),
        read_only=tool.read_only or intent.read_only,
        confined=intent.read_only,
        sends=tool.sends and not intent.read_only,
        reads=Taint(private=tool.private, untrusted=tool.untrusted and not intent.read_only),
        for_person=tool.request,
        doubt=_IN_DOUBT if key in run.doubts and not gated else doubt,
        ask_if=asks,
        denied=None if gated else run.denials.get(key),
    )
    return Valid(tool, values, facts, intent, key, ctx.files.used if ctx else {}, number)


async def _screened(run: RunContext, number: int, name: str, values: dict[str, Any], text: str) -> str:
    """What a tool says of a call before it runs may quote what it has read, as its result may."""
    if not run.hooks.has("on_result"):
        return text
    return await run.hooks.shown(run.tool_context(number, name), HookCall(name, dict(values), number), text)


def _read_ask_if(said: object) -> bool | Approval:
    # Taken as merely true, these would let anyone approve.
    if isinstance(said, list | tuple | set) and any(isinstance(each, Approval) for each in said):
        raise TypeError("Return one Approval, and put any others in Policy(approvers=).")
    return said if isinstance(said, Approval) else bool(said)


def _invalid(run: RunContext, error: Exception) -> Invalid:
    redactor = run.redactor
    if isinstance(error, InvalidInput | ToolError):
        return Invalid(redactor.problem(scrub(str(error))), malformed=isinstance(error, MalformedArguments))
    return Invalid(f"{UNEXAMINED} {redactor.describe(error)}")


async def judge_calls(run: RunContext, calls: Sequence[Call]) -> list[Judged | Invalid]:
    """Examine and judge all of a reply's calls."""
    work = [
        examine(run, n, call.name, call.arguments)
        for n, call in enumerate(calls[:MAX_CALLS_A_TURN], run.next_call)
    ]
    examined = [await work[0]] if len(work) == 1 else await asyncio.gather(*work)
    examined = [_unless_open(run, call, each) for call, each in zip(calls, examined, strict=False)]
    facts = [each.facts for each in examined if isinstance(each, Valid)]
    taints = iter(taints_in_turn(run.gate, facts, run.taint))
    judged = [
        await _with_preview(run, Judged.of(run, each, next(taints))) if isinstance(each, Valid) else each
        for each in examined
    ]
    too_many = Invalid(f"Not run: a reply may make at most {MAX_CALLS_A_TURN} calls.")
    return judged + [too_many] * (len(calls) - len(judged))


def _unless_open(run: RunContext, call: Call, examined: Valid | Invalid) -> Valid | Invalid:
    if run.deferred and (number := run.deferred.get(call_key(call.name, call.arguments))):
        return Invalid(f"The same call is still open, as call {number}. You will be told its result.")
    return examined


async def _with_preview(run: RunContext, judged: Judged) -> Judged:
    return (
        replace(judged, shown=await preview(run, judged.valid)) if judged.ruling.effect == "ask" else judged
    )


async def preview(run: RunContext, valid: Valid) -> str | None:
    """What a person sees beside the arguments."""
    if valid.tool.request:
        shown: str = await valid.tool.run(run.tool_context(), valid.values)
        return shown
    if not valid.intent.preview:
        return None
    try:
        text = run.redactor.result(scrub(await _call_user_code(run, valid.intent.preview)))
    except Exception as error:
        text = f"There is no preview: {run.redactor.describe(error)}"
    return head_and_tail(
        await _screened(run, valid.number, valid.tool.name, valid.values, text), _MAX_PREVIEW
    )


async def _call_user_code(run: RunContext, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """A sync function, such as a validator, runs in a thread, so that a slow one holds up no other run."""
    with redacted_logs(run.redactor):
        task = asyncio.ensure_future(call_function(function, *args, **kwargs))
    return await run.worker.steps.within(task, _USER_CODE_SECONDS)
