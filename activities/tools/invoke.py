"""Calling a tool's function, and turning whatever comes of it into a result with no secrets in it."""

import asyncio
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace

from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.worker import WorkerContext
from outlast.base.errors import InDoubt, NotReady, ToolError, Unreachable
from outlast.base.limits import MAX_TEXT
from outlast.base.media import Media
from outlast.base.redaction import Redactor
from outlast.base.text import clip, describe, head_and_tail, scrub
from outlast.core.context.todo import show_todo
from outlast.core.log import entries as e
from outlast.core.protocol.steps import WITHDRAW_TOOL
from outlast.hooks import Blocked, HookCall
from outlast.middleware import ToolInvocation
from outlast.toolkit.catalog import Found
from outlast.toolkit.delegating import Delegation, Handoff
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.results import render, split_media
from outlast.toolkit.waiting import Wait
from outlast.toolkit.withdrawing import Withdrawal

logger = logging.getLogger("outlast")

_LONG_TEXT = 256 * 1024


@dataclass(frozen=True, slots=True)
class Result:
    """`effect` is what a tool asks of the runtime beyond a result, and `loads` the tools that it found."""

    status: e.CallStatus
    text: str
    effect: (
        e.TodoUpdated | Delegation | Handoff | Withdrawal | NotReady | Wait | InDoubt | Unreachable | None
    ) = None
    media: tuple[Media, ...] = ()
    loads: tuple[str, ...] = ()


def result_of(task: asyncio.Task[Result]) -> Result:
    return Result("error", "The tool cancelled itself.") if task.cancelled() else task.result()


async def invoke(hooks: RunHooks, call: ToolInvocation) -> Result:
    if call.tool.name == WITHDRAW_TOOL:
        return await _invoke(hooks.worker, call)
    seen = HookCall(call.tool.name, dict(call.arguments), call.number)
    try:
        await hooks.tell("on_call", call.ctx, seen)
    except Blocked as blocked:
        return Result("error", f"Not run: {blocked.reason}")
    result = await _invoke(hooks.worker, call)
    if not hooks.has("on_result"):
        return result
    if isinstance(result.effect, Delegation):
        return replace(result, effect=replace(result.effect, screened=True))
    try:
        media = await hooks.screen_files("on_result", call.ctx, result.media, seen)
        return replace(result, text=await hooks.screen("on_result", call.ctx, result.text, seen), media=media)
    except Blocked as blocked:
        # The record still says that the call worked, so that it is not made twice.
        how = "worked" if result.status == "ok" else "failed"
        return replace(result, text=f"The call {how}, and its result is withheld: {blocked.reason}", media=())


async def _invoke(worker: WorkerContext, call: ToolInvocation) -> Result:
    redactor = call.ctx.redactor
    try:
        with redacted_logs(redactor):
            value = await worker.call_tool(call)
    except NotReady as waiting:
        if call.tool.safe_to_rerun:
            return Result("ok", clip(await _shown(scrub(str(waiting)), redactor.error), 1000), waiting)
        return Result("error", "The tool raised NotReady, which only a read-only or idempotent tool may do.")
    except ToolError as error:
        text = await _shown(scrub(str(error)), redactor.error)
        return Result("error", text, error if isinstance(error, InDoubt | Unreachable) else None)
    except Exception as error:
        with redacted_logs(redactor):
            logger.info('Tool "%s" raised in run "%s".', call.tool.name, call.ctx.run_id, exc_info=True)
        return Result("error", await _shown(describe(error), redactor.problem))
    if isinstance(value, e.TodoUpdated):
        return Result("ok", show_todo(value.steps), value)
    if isinstance(value, Found):
        return Result("ok", str(value), loads=value.names)
    if isinstance(value, Wait):
        return Result("ok", clip(scrub(value.reason), 1000), value)
    if isinstance(value, Delegation | Handoff | Withdrawal):
        return Result("ok", "", value)
    value, media = split_media(value)
    media = tuple([await asyncio.to_thread(_redact_media, each, redactor) for each in media])
    return Result("ok", await _shown(render(value), redactor.result), media=media)


def _redact_media(media: Media, redactor: Redactor) -> Media:
    if media.text is not None:
        data = redactor.result(media.data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    else:
        data = redactor.data(media.data)
    return media.replace(data=data)


async def _shown(text: str, redact: Callable[[str], str]) -> str:
    """Redaction comes first, as a cut could split a secret. A long text must not hold up other runs."""
    text = redact(text) if len(text) < _LONG_TEXT else await asyncio.to_thread(redact, text)
    gap = f"[… {{omitted:,}} characters are lost here: a result may have at most {MAX_TEXT:,} …]"
    return text if len(text) <= MAX_TEXT else head_and_tail(text, MAX_TEXT, gap)
