"""Running one call. It is on record as dispatched before it starts, so a crash cannot hide it."""

import asyncio
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import NamedTuple

from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from outlast.activities.lifecycle.subagents import spawn
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import InDoubt, NotReady, ToolError
from outlast.base.limits import MAX_TEXT
from outlast.base.media import Media
from outlast.base.records import LONGEST
from outlast.base.redaction import Redactor
from outlast.base.text import clip, describe, head_and_tail, scrub
from outlast.core.context.results import IN_DOUBT
from outlast.core.context.todo import show_todo
from outlast.core.log import entries as e
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.taint import Taint
from outlast.core.protocol.requests import MAX_PENDING, Pending
from outlast.core.protocol.steps import LATE_RESULT, CallResult, RunCall
from outlast.core.replies.calls import late_note
from outlast.store.journal import StepKey, Transaction
from outlast.toolkit.context import ToolContext
from outlast.toolkit.delegating import Delegation
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.results import render, split_media
from outlast.toolkit.threads import is_blocking

from .gate import ask, ask_approval, refuse
from .judge import Invalid, Judged, Valid, examine, validate

logger = logging.getLogger("outlast")

_STOPPED = "its run was stopped while it was running"
_SHORTEST_SLEEP = timedelta(milliseconds=50)
_LONG_TEXT = 256 * 1024
_CRASHED = "it began, and its worker stopped or went silent before it finished"


@dataclass(frozen=True, slots=True)
class Result:
    """`effect` is what a tool asks of the runtime beyond a result."""

    status: e.CallStatus
    text: str
    effect: e.TodoUpdated | Delegation | NotReady | InDoubt | None = None
    media: tuple[Media, ...] = ()


class _Unexamined(NamedTuple):
    scope: RunContext
    call: tuple[str, str, e.CallJudged | None]


class _Claimed(NamedTuple):
    scope: RunContext
    valid: Valid
    claim: e.Dispatched


async def run_call(attempt: Attempt, step: RunCall) -> CallResult:
    return await _CallStep(attempt, step.call, attempt.key(f"c{step.call}.{step.tries}")).take()


@dataclass(slots=True)
class _CallStep:
    attempt: Attempt
    number: int
    key: StepKey

    async def take(self) -> CallResult:
        claimed = await self.attempt.transact(self._look)
        if isinstance(claimed, _Unexamined):
            scope, examined = claimed.scope, await examine(claimed.scope, self.number, *claimed.call)

            def claim(tx: Transaction) -> CallResult | _Claimed:
                call = self._open(tx)
                return call if isinstance(call, CallResult) else self._claim(tx, scope, call, examined)

            claimed = await self.attempt.transact(claim)
        return claimed if isinstance(claimed, CallResult) else await self._run(*claimed)

    def _open(self, tx: Transaction) -> OpenCall | CallResult:
        """The call, if it is this attempt's to run."""
        call = tx.state.transcript.calls.get(self.number)
        if recorded := tx.recorded(self.key, CallResult):
            # The workflow may have rolled over since the decision, and would wait for a second one.
            decided = recorded.request and not (call and call.request)
            return CallResult(retry_in=0) if decided else recorded
        if call is None or call.result or not self.attempt.current(tx.state) or tx.state.segment.stop:
            return CallResult()
        if call.spawned:
            return tx.record(self.key, CallResult(child=call.spawned.run_id))
        resumed = call.running is not None and call.running.seq < tx.state.segment.started.seq
        if call.running and call.running.step == self.key.step and not resumed:
            self.attempt.outrank(call.running.attempt)
        if call.in_doubt:
            scope = RunContext.of(self.attempt.host, tx.state)
            return tx.record(self.key, recover(tx, scope, call, _STOPPED if resumed else _CRASHED))
        return call

    def _look(self, tx: Transaction) -> CallResult | _Claimed | _Unexamined:
        """Claim the call at once, unless finding out what it would touch takes time."""
        call = self._open(tx)
        if isinstance(call, CallResult):
            return call
        scope, name = RunContext.of(self.attempt.host, tx.state), call.call.name
        toolbox = scope.host.toolboxes.get(scope.agent)
        if toolbox is None or (name in toolbox and toolbox[name].intent):
            return _Unexamined(scope, (name, call.arguments, call.gated))
        return self._claim(tx, scope, call, validate(scope, toolbox, name, call.arguments, call.gated))

    def _claim(
        self, tx: Transaction, scope: RunContext, call: OpenCall, examined: Valid | Invalid
    ) -> CallResult | _Claimed:
        """Judge the call again, by today's rules and the files as they are now, and dispatch it."""
        # A call that runs again has sent what it had to send, and its own result does not count.
        taint = Taint() if call.dispatched else tx.state.taint
        judged = examined if isinstance(examined, Invalid) else Judged.of(scope, examined, taint)
        if isinstance(judged, Invalid) or judged.ruling.effect == "deny":
            refuse(tx, call, judged)
            return tx.record(self.key, CallResult())
        facts, tool, ruling = judged.valid.facts, judged.valid.tool, judged.ruling
        if call.approved is not None and call.approved != facts.subjects:
            tx.answer(call, "denied", "Denied: what the call would touch has changed since it was approved.")
            return tx.record(self.key, CallResult())
        if ruling.effect == "ask" and (call.approved is None or (ruling.interlock and not call.may_send)):
            return tx.record(self.key, CallResult(request=ask_approval(tx, scope, call, judged)))
        if self.attempt.number == 0 and not tool.quick:
            raise ApplicationError(f'Tool "{tool.name}" is no longer quick.', type="not_quick")
        dispatch = e.Dispatched(
            call=self.number,
            tool=tool.name,
            step=self.key.step,
            attempt=self.attempt.number,
            repeatable=tool.repeatable,
            taint=facts.reads,
        )
        return _Claimed(scope, judged.valid, tx.append(dispatch))

    async def _run(self, scope: RunContext, valid: Valid, claim: e.Dispatched) -> CallResult:
        attempt, tool = self.attempt, valid.tool
        ctx = scope.tool_context(self.number, tool.name, valid.facts)
        invoke = partial(_invoke, valid, ctx)
        task = asyncio.create_task(attempt.host.telemetry.in_call(attempt.run_id, self.number, invoke))
        if await attempt.flight.wait(task, tool.timeout.total_seconds()):
            if ran := await attempt.commit(lambda tx: self._finish(tx, claim, _result_of(task))):
                return ran
            await self._audit_late(claim, _result_of(task))
            return await attempt.transact(self._superseded)
        # A thread cannot be stopped, and a side effect that is torn in half is worse than a late one.
        if (tool.repeatable or tool.interruptible) and not is_blocking(tool.function):
            task.cancel()
        try:
            if attempt.flight.stopped.done():
                return CallResult()
            return await attempt.commit(
                lambda tx: self._time_out(tx, scope, claim, tool.timeout.total_seconds())
            )
        finally:
            attempt.host.flights.detach(self._await_late(claim, task))

    def _held(self, tx: Transaction, claim: e.Dispatched) -> OpenCall | None:
        """The call, while the claim on it is still this attempt's."""
        call = tx.state.transcript.calls.get(self.number)
        mine = call and call.running and call.running.seq == claim.seq and not call.request
        return call if mine and self.attempt.current(tx.state) else None

    def _finish(self, tx: Transaction, claim: e.Dispatched, result: Result) -> CallResult | None:
        """None when the claim has passed to another attempt, or the run has ended."""
        if (call := self._held(tx, claim)) is None:
            return None
        match result.effect:
            case NotReady(retry_in=delay):
                delay = min(max(delay, _SHORTEST_SLEEP), LONGEST)
                tx.append(
                    e.Sleeping(call=call.number, tool=claim.tool, until=tx.now + delay, reason=result.text)
                )
                return tx.record(self.key, CallResult(retry_in=delay.total_seconds()))
            case Delegation() as wanted:
                return tx.record(self.key, spawn(tx, call, wanted))
            case InDoubt() if call.in_doubt:
                scope = RunContext.of(self.attempt.host, tx.state)
                return tx.record(self.key, recover(tx, scope, call, clip(result.text, 2000)))
            case e.TodoUpdated() as todo:
                tx.append(todo)
        tx.answer(call, result.status, result.text, media=result.media)
        return tx.record(self.key, CallResult())

    def _time_out(
        self, tx: Transaction, scope: RunContext, claim: e.Dispatched, seconds: float
    ) -> CallResult:
        if (call := self._held(tx, claim)) is None:
            return self._superseded(tx)
        if call.in_doubt:
            why = f"it timed out after {seconds:g} s and may still be running"
            return tx.record(self.key, recover(tx, scope, call, why))
        tx.answer(call, "error", f"The call timed out after {seconds:g} s.")
        return tx.record(self.key, CallResult())

    def _superseded(self, tx: Transaction) -> CallResult:
        return tx.recorded(self.key, CallResult) or CallResult(retry_in=0)

    async def _await_late(self, claim: e.Dispatched, task: asyncio.Task[Result]) -> None:
        await self._audit_late(claim, await task)

    async def _audit_late(self, claim: e.Dispatched, result: Result) -> None:
        """Record a result that came too late, and show it on the call's recovery request in `status` too."""
        if request := await self.attempt.commit(lambda tx: _record_late(tx, claim, result)):
            shown = {"request_id": request.request_id, "text": clip(late_note(result.text), MAX_PENDING)}
            with contextlib.suppress(RPCError):
                await activity.client().get_workflow_handle(self.attempt.run_id).signal(LATE_RESULT, shown)


def recover(tx: Transaction, scope: RunContext, call: OpenCall, why: str) -> CallResult:
    """Ask a person what became of a call that must not run twice."""
    reason = f'"{call.call.name}" is not safe to repeat: {why}'
    if scope.gate.unattended:
        tx.answer(call, "interrupted", f"{reason}. {IN_DOUBT}")
        return CallResult()
    late = None if call.late_result is None else late_note(call.late_result)
    return CallResult(request=ask(tx, scope, call, "recovery", reason, text=late))


def _record_late(tx: Transaction, claim: e.Dispatched, result: Result) -> Pending | None:
    """Returns the recovery request that is open for the call, if there is one."""
    if result.effect is None:
        tx.append(e.LateResult(call=claim.call, tool=claim.tool, status=result.status, text=result.text))
    return call.request if (call := tx.state.transcript.calls.get(claim.call)) else None


def _result_of(task: asyncio.Task[Result]) -> Result:
    return Result("error", "The tool cancelled itself.") if task.cancelled() else task.result()


async def _invoke(valid: Valid, ctx: ToolContext) -> Result:
    redactor = ctx.redactor
    try:
        with redacted_logs(redactor):
            value = await valid.tool.run(ctx, valid.values)
    except NotReady as waiting:
        if valid.tool.repeatable:
            return Result("ok", clip(await _shown(scrub(str(waiting)), redactor.error), 1000), waiting)
        return Result("error", "The tool raised NotReady, which only a read-only or idempotent tool may do.")
    except ToolError as error:
        text = await _shown(scrub(str(error)), redactor.error)
        return Result("error", text, error if isinstance(error, InDoubt) else None)
    except Exception as error:
        with redacted_logs(redactor):
            logger.info('Tool "%s" raised in run "%s".', valid.tool.name, ctx.run_id, exc_info=True)
        return Result("error", await _shown(describe(error), redactor.problem))
    if isinstance(value, e.TodoUpdated):
        return Result("ok", show_todo(value.steps), value)
    if isinstance(value, Delegation):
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
