"""Running one call. It is on record as dispatched before it starts, so a crash cannot hide it."""

import asyncio
from collections.abc import Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from outlast.activities.lifecycle.checkpoints import checkpoint
from outlast.activities.lifecycle.subagents import hold_for_runs_above, spawn
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.calls import RunningCall
from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.sandboxes import SandboxCall, SandboxOwner
from outlast.activities.runtime.stalls import stall
from outlast.activities.runtime.streaming import LiveOutput
from outlast.base.errors import InDoubt, NotReady, RunNotFound, Unreachable
from outlast.base.text import clip
from outlast.core.context.file_versions import FileUse
from outlast.core.context.sandbox import SandboxState
from outlast.core.log import entries as e
from outlast.core.log.state import MAX_DEATHS, RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.approvers import still_needed
from outlast.core.policy.taint import Taint
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import CallResult, RunCall, Stall
from outlast.middleware import ToolInvocation
from outlast.store.journal import StepKey, Transaction
from outlast.toolkit.context import ToolContext
from outlast.toolkit.delegating import Delegation, Handoff
from outlast.toolkit.threads import is_blocking
from outlast.toolkit.waiting import Wait
from outlast.toolkit.withdrawing import Withdrawal

from .deferred import withdraw
from .gate import ask_approval, refuse
from .handoff import hand_off
from .invoke import Result, invoke, result_of
from .judge import Invalid, Judged, Valid, examine, preview
from .recover import record_late, recover
from .sleep import end_wait, fall_asleep

_STOPPED = "its run was stopped while it was running"
_CRASHED = "it began, and its worker stopped or went silent before it finished"
_DEADLY = f"Its worker died {MAX_DEATHS} times while running it, so it is not run again. Try another way."


class _Unexamined(NamedTuple):
    """A call as the record has it, copied out of a transaction."""

    run: RunContext
    name: str
    arguments: str
    gated: e.CallJudged | None
    deaths: int
    approved: bool


class _Claimed(NamedTuple):
    valid: Valid
    claim: e.Dispatched
    ctx: ToolContext
    hooks: RunHooks
    sandbox: SandboxCall


async def run_call(attempt: Attempt, given: RunCall) -> CallResult:
    step = _CallStep(attempt, given.call, attempt.key(given.name))
    # The call is examined outside any transaction, and once more if its record turns out to have changed.
    seen: _Unexamined | CallResult | None = await attempt.peek(step.copy_call)
    while not isinstance(seen, CallResult):
        async with attempt.worker.quarantine.enter(
            suspect=seen is not None and seen.deaths == MAX_DEATHS - 1
        ):
            examined = seen and await examine(seen.run, given.call, seen.name, seen.arguments, seen.gated)
            acts = isinstance(examined, Valid) and not examined.facts.read_only
            if seen and seen.run.is_subagent and (acts or seen.approved):
                await hold_for_runs_above(attempt, approved=seen.approved)
            if step.asks and seen and isinstance(examined, Valid):
                step.shown = await preview(seen.run, examined)
            claimed = await attempt.transact(partial(step.claim, seen, examined))
            if isinstance(claimed, e.Dispatched):
                seen = await step.wait_out(claimed)
            else:
                seen = await step.run(claimed) if isinstance(claimed, _Claimed) else claimed
    return seen


@dataclass(slots=True)
class _CallStep:
    """`asks` says that the call turns out to need a person, and `shown` is the preview for them.

    `writes_in` is the workspace, for a call that may change it.
    """

    attempt: Attempt
    number: int
    key: StepKey
    files: Mapping[str, FileUse] | None = None
    sandbox: SandboxState | None = None
    asks: bool = False
    shown: str | None = None
    writes_in: e.Prepared | None = None
    waited_out: e.Dispatched | None = None

    def copy_call(self, state: RunState) -> _Unexamined | None:
        if (call := state.transcript.calls.get(self.number)) is None:
            return None
        run, approved = self.attempt.run_context(state, call), call.approved is not None
        return _Unexamined(run, call.call.name, call.arguments, call.gated, _deaths(call), approved)

    def claim(
        self, seen: _Unexamined | None, examined: Valid | Invalid | None, tx: Transaction
    ) -> CallResult | _Claimed | _Unexamined | e.Dispatched | None:
        """Take the call, unless it is settled, has changed since it was examined, or may run elsewhere."""
        call = tx.state.transcript.calls.get(self.number)
        if recorded := tx.recorded(self.key, CallResult):
            # The workflow may have rolled over since the decision, and would wait for a second one.
            if recorded.request:
                return (
                    CallResult(request=call.request.pending())
                    if call and call.request
                    else CallResult(retry_in=0)
                )
            # After a lost workflow task, a wake can come before the workflow knows that the call sleeps.
            return CallResult(retry_in=0) if recorded.retry_in and call and call.woken else recorded
        if call is None or call.result or not self.attempt.current(tx.state) or tx.state.segment.stop:
            return CallResult()
        if call.spawned:
            return tx.record(self.key, CallResult(child=call.spawned.run_id))
        resumed = call.running is not None and call.running.seq < tx.state.segment.started.seq
        if call.running and call.running.step == self.key.step and not resumed:
            self.attempt.outrank(call.running.attempt)
            if call.running.attempt == 0 and call.running != self.waited_out:
                return call.running
        run = self.attempt.run_context(tx.state, call)
        if call.in_doubt:
            return tx.record(self.key, recover(tx, run, call, _STOPPED if resumed else _CRASHED))
        if call.sleeping and call.sleeping.wait:
            return tx.record(self.key, end_wait(tx, call))
        if tx.state.has_message and not call.running and (call.approved is not None or call.deferred):
            return tx.record(self.key, CallResult(unheard=True))
        if _deaths(call) >= MAX_DEATHS:
            tx.answer(call, "interrupted", _DEADLY)
            return tx.record(self.key, CallResult())
        now = (call.arguments, _deaths(call), call.approved is not None)
        if not (seen and examined) or (seen.arguments, seen.deaths, seen.approved) != now:
            return self.copy_call(tx.state)
        result = self._dispatch(tx, run, call, examined)
        return tx.record(self.key, result) if isinstance(result, CallResult) else result

    async def wait_out(self, claim: e.Dispatched) -> _Unexamined | None:
        """Wait for the call's result, for as long as the worker that began it locally shows signs of life."""
        attempt = self.attempt

        def is_open(tx: Transaction) -> bool:
            call = tx.state.transcript.calls.get(self.number)
            running = call is not None and call.running == claim and not call.request
            return running and not attempt.halted(tx.state)

        leases = attempt.worker.steps.leases
        attempt.outrank(await leases.wait_out(attempt.run_id, claim, partial(attempt.transact, is_open)))
        self.waited_out = claim
        return await attempt.peek(self.copy_call)

    def _dispatch(
        self, tx: Transaction, run: RunContext, call: OpenCall, examined: Valid | Invalid
    ) -> CallResult | _Claimed | _Unexamined | None:
        """Judge the call again, by today's rules and the files as they are now."""
        # A call that runs again has sent what it had to send, and its own result does not count.
        taint = Taint() if call.dispatched else tx.state.taint
        judged = examined if isinstance(examined, Invalid) else Judged.of(run, examined, taint)
        if isinstance(judged, Invalid) or judged.ruling.effect == "deny":
            refuse(tx, call, judged)
            return CallResult()
        facts, tool, ruling = judged.valid.facts, judged.valid.tool, judged.ruling
        if call.approved is not None and call.approved != facts.subjects:
            tx.answer(call, "denied", "Denied: what the call would touch has changed since it was approved.")
            return CallResult()
        # An approval does not cover what the person could not have known.
        repeats = facts.done_at is not None and call.asked_at is not None and facts.done_at > call.asked_at
        unknown = repeats or (ruling.interlock and not call.may_send)
        lacking = call.approved is None or still_needed(ruling.required, call.approvers)
        if ruling.effect == "ask" and (unknown or lacking):
            if judged.valid.intent.preview and not self.asks:
                self.asks = True
                return self.copy_call(tx.state)
            return CallResult(request=ask_approval(tx, run, call, replace(judged, shown=self.shown)))
        dispatch = e.Dispatched(
            call=self.number,
            tool=tool.name,
            step=self.key.step,
            attempt=self.attempt.number,
            repeatable=tool.safe_to_rerun or facts.read_only,
            taint=facts.reads,
        )
        ctx = run.tool_context(self.number, tool.name, facts, call)
        self.files, self.writes_in = ctx.files.used, None if facts.read_only else run.prepared
        sandbox = SandboxCall(run.worker.sandboxes, SandboxOwner.of(tx.state), run.gate, facts, run.taint)
        return _Claimed(judged.valid, tx.append(dispatch), ctx, run.hooks, sandbox)

    async def _invoke(self, claimed: _Claimed) -> Result:
        worker, (valid, claim, ctx, hooks, sandbox) = self.attempt.worker, claimed
        await worker.sandboxes.review(ctx.run_id, sandbox.gate, sandbox.taint)
        with closing(LiveOutput(worker.deltas, ctx.run_id, claim.seq, ctx.redactor)) as live:
            # A hook sees a result only when it is whole, so nothing streams past one.
            ctx = replace(
                ctx, stream=ctx.stream if hooks.has("on_result") else live.write, sandbox=sandbox.open
            )
            result = await invoke(hooks, ToolInvocation(ctx, self.number, valid.tool, valid.values))
        self.sandbox = sandbox.close()
        return result

    async def run(self, claimed: _Claimed) -> CallResult:
        attempt = self.attempt
        with attempt.worker.steps.leases.holding(
            attempt.run_id, claimed.claim, lambda: attempt.inflight.joined
        ):
            return await self._run(claimed)

    async def _run(self, claimed: _Claimed) -> CallResult:
        attempt, tool, claim = self.attempt, claimed.valid.tool, claimed.claim
        steps, seconds = attempt.worker.steps, tool.timeout.total_seconds()
        call = RunningCall(attempt.run_id, tool, asyncio.get_running_loop().time() + seconds)
        task = steps.calls.start(call, partial(self._invoke, claimed))
        if await attempt.inflight.wait(task, seconds, call):
            await checkpoint(attempt, self.writes_in, after_call=True)
            if done := await self._commit(claim, result_of(task)):
                return done
            await record_late(attempt, claim, result_of(task))
            return await attempt.transact(self._superseded)

        # A thread cannot be stopped, and a side effect that is torn in half is worse than a late one.
        if (tool.safe_to_rerun or tool.interruptible) and not is_blocking(tool.function):
            task.cancel()
        try:
            if attempt.inflight.stopped.done():
                return CallResult()
            doubt = InDoubt(f"it timed out after {seconds:g} s and may still be running")
            timed_out = Result(
                "error",
                f"The call timed out after {seconds:g} s." if tool.safe_to_rerun else str(doubt),
                doubt,
            )
            return await self._commit(claim, timed_out) or await attempt.transact(self._superseded)
        finally:
            steps.calls.add(call, steps.detach(self._await_late(claim, task)))

    async def _commit(self, claim: e.Dispatched, result: Result) -> CallResult | None:
        """None when the claim has passed to another attempt, or the run has ended."""

        def record(tx: Transaction) -> CallResult | None:
            call = tx.state.transcript.calls.get(self.number)
            held = call and call.running and call.running.seq == claim.seq and not call.request
            if call and held and self.attempt.current(tx.state):
                return tx.record(self.key, self._apply(tx, call, result))
            return None

        return await self.attempt.commit(record)

    def _apply(self, tx: Transaction, call: OpenCall, result: Result) -> CallResult:
        match result.effect:
            case NotReady(retry_in=delay) | Wait(duration=delay):
                return fall_asleep(tx, call, delay, result.text, wait=isinstance(result.effect, Wait))
            case Unreachable():
                outage = Outage(Error(kind="toolset", message=clip(result.text, 4000)), passing=True)
                if isinstance(stalled := stall(tx, self.attempt.worker.agents, outage, call.number), Stall):
                    return CallResult(stall=stalled)
                tx.answer(call, "error", result.text)
                return CallResult(error=stalled.error)
            case Delegation() as wanted:
                return spawn(tx, call, wanted)
            case Withdrawal(call=number):
                return withdraw(tx, call, number)
            case Handoff(agent=name):
                return hand_off(tx, self.attempt.run_context(tx.state, call), call, name)
            case InDoubt() if call.in_doubt:
                return recover(tx, self.attempt.run_context(tx.state, call), call, clip(result.text, 2000))
            case e.TodoUpdated() as todo:
                tx.append(todo)
        tx.answer(
            call,
            result.status,
            result.text,
            media=result.media,
            files=self.files,
            sandbox=self.sandbox,
            loads=result.loads,
        )
        return CallResult()

    def _superseded(self, tx: Transaction) -> CallResult:
        return tx.recorded(self.key, CallResult) or CallResult(retry_in=0)

    async def _await_late(self, claim: e.Dispatched, task: asyncio.Task[Result]) -> None:
        result = await task
        with suppress(RunNotFound):
            await checkpoint(self.attempt, self.writes_in, after_call=True)
            await record_late(self.attempt, claim, result)


def _deaths(call: OpenCall) -> int:
    """A dispatch that is still open when another attempt comes has died too."""
    return call.deaths + (call.running is not None)
