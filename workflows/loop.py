"""The agent loop.

Each pass waits until nothing holds the run, then takes one step. Between passes the whole position
is a `Carryover`, so the workflow can continue as new at any of them.
"""

from collections.abc import Awaitable, Callable
from datetime import datetime
from functools import partial

from temporalio import workflow

from outlast.core.protocol import steps
from outlast.core.protocol.carryover import Attention, Carryover
from outlast.core.protocol.outcomes import Error, RunResult, State, StopCause
from outlast.core.protocol.steps import CheckAnswer, End, Idle, RunCalls, Stall, TurnResult

from .children import Children
from .control import Control
from .dispatch import Dispatcher, StepFailed
from .timers import wait_until
from .tool_calls import ToolCalls
from .watch import Watcher

_FORCED_ANSWER = ("max_turns", "token_budget", "cost_budget", "deadline", "monotony")
# Enough to start a watch and the timers, and to report to a parent.
_SPARE_EVENTS = 20


class Loop:
    def __init__(self, dispatcher: Dispatcher, control: Control, carried: Carryover) -> None:
        self._steps, self._control, self._count = dispatcher, control, carried.steps
        control.totals, control.paused, control.stall = carried.begun.tally, carried.paused, carried.stall
        control.attention = carried.attention
        control.set_calls(carried.begun.calls)
        self._longest = carried.begun.rollover_events + carried.spare_events
        self._watcher = Watcher(control, carried.begun.segment)
        if carried.begun.watched:
            self._watcher.start()
        self.children = Children(control, self._watcher, self._rollover_due, carried.children)
        self._calls = ToolCalls(dispatcher, control, self.children)

    async def run(self) -> RunResult | None:
        """Go on until the run ends, or return None when it is time to continue as new."""
        control, result = self._control, None
        while result is None:
            await self._wait_until_free()
            try:
                if control.stop:
                    result = await self._end(control.stop, control.error)
                elif self._rollover_due():
                    return None
                elif step := self._next_step():
                    result = await step()
            except StepFailed as failure:
                control.fail(failure.error)
        return result

    def _next_step(self) -> Callable[[], Awaitable[RunResult | None]] | None:
        """None when there is only waiting to do."""
        calls, attention = self._calls, self._control.attention
        if withdrawal := calls.withdrawal():
            return partial(self._run_calls, [withdrawal])
        if self._control.must_listen:
            return self._listen
        if due := calls.due(deferred=False):
            return partial(self._run_calls, due)
        # The model may withdraw a deferred call for as long as it is at work on its answer.
        at_rest = not attention.unheard and (attention.idle or calls.in_turn)
        if at_rest and (due := calls.due(deferred=True)):
            return partial(self._run_calls, due)
        if calls.in_turn:
            return self._listen if attention.arrived else None
        return None if at_rest and not attention.arrived else self._take_turn

    @property
    def state(self) -> State:
        if self._control.paused:
            return "paused"
        if self._control.pending:
            return "waiting"
        asleep = self._calls.asleep_until() and (self._calls.in_turn or self._control.attention.idle)
        return "stalled" if self._control.why else "sleeping" if asleep else "working"

    def carryover(self) -> Carryover:
        control = self._control
        begun = self._steps.begun.replace(
            tally=control.totals, calls=tuple(control.calls.values()), watched=self._watcher.needed
        )
        return Carryover(
            begun=begun,
            steps=self._count,
            paused=control.paused,
            stall=control.stall,
            attention=control.attention,
            children=self.children.carryover(),
            spare_events=_SPARE_EVENTS if begun.watched or begun.in_tree else 0,
        )

    async def _wait_until_free(self) -> None:
        # The first wait lets the clock post a deadline that has already passed.
        await workflow.wait_condition(lambda: not self._control.queue)
        while not self._is_free():
            await wait_until(self._alarm, self._is_free)

    def _alarm(self) -> datetime | None:
        return self._control.stalled_until() or self._calls.asleep_until()

    def _is_free(self) -> bool:
        control = self._control
        held = control.paused or control.stalled_until() or not self._next_step()
        return not control.queue and (not held or control.stop is not None or self._rollover_due())

    def _rollover_due(self) -> bool:
        info = workflow.info()
        long = info.get_current_history_length() > self._longest
        return (long or info.is_continue_as_new_suggested()) and workflow.cancellation_reason() is None

    async def _run_calls(self, calls: list[steps.PendingCall]) -> None:
        await self._control.unless_stopped(self._calls.run(calls))

    async def _listen(self) -> None:
        control = self._control
        control.attention, self._count = Attention(), self._count + 1
        left = (await self._steps.take(steps.Listen(n=self._count), local=True)).calls
        control.calls = {n: call.replace(deferred=left[n]) for n, call in control.calls.items() if n in left}

    async def _take_turn(self) -> RunResult | None:
        control, after = self._control, self._control.track_stall()
        control.attention = Attention()
        result = await (self._prepare() if self._steps.begun.prepare else self._call_model())
        if isinstance(result, CheckAnswer):
            result = await control.unless_stopped(self._steps.take(steps.CheckWork(n=self._count)), busy=True)
        control.totals = (result and result.tally) or control.totals
        after(result if isinstance(result, Stall) else None)
        match result:
            case RunCalls(calls=calls):
                control.set_calls(calls)
                self._calls.held_ms = 0
            case Idle():
                control.attend(idle=True)
            case End(cause=cause, error=error):
                await workflow.wait_condition(lambda: not control.queue)
                # After a stop or a pause, the next model step finds the same reason to end if it still holds.
                if cause == "failed" or not (control.stop or control.paused):
                    return await self._end(cause, error)
        return None

    async def _prepare(self) -> TurnResult | None:
        done = await self._control.unless_stopped(self._steps.take(steps.Prepare(n=self._count)), busy=True)
        if done and done.stall:
            self._count += 1
            return done.stall
        self._steps.begun = self._steps.begun.replace(prepare=False)
        self._steps.place(done or steps.PrepareResult())
        return End(cause="failed", error=done.error) if done and done.error else None

    async def _call_model(self, forced: StopCause | None = None) -> TurnResult | None:
        self._count += 1
        step = steps.CallModel(n=self._count, forced=forced)
        work = self._steps.take(step, summary=forced and f"forced answer ({forced})")
        result = await self._control.unless_stopped(work, past_deadline=forced is not None)
        self._control.totals = (result and result.tally) or self._control.totals
        return result

    async def _end(self, cause: StopCause, error: Error | None) -> RunResult | None:
        """The one way out. It returns None only when steering gives the model another turn."""
        control = self._control
        if not control.stop:
            # Only a deferred call can still have a sub-agent at work, and nothing else would stop it.
            control.withdrawn |= control.running
        await self.children.settle()
        if cause in _FORCED_ANSWER:
            if control.stop in (None, "deadline"):
                await self._call_model(forced=cause)
            if control.stop in ("cancelled", "failed"):
                cause, error = control.stop, control.error
        try:
            step = steps.Finish(cause=cause, error=error)
            finished = await self._steps.take(step, local=True, prefer_host=self._steps.begun.checkpoints)
        except StepFailed as failure:
            return RunResult.unstarted(workflow.info().workflow_id, failure.error)
        control.reopen |= finished.reopen
        if result := finished.result:
            control.totals = steps.Totals(
                turns=result.outcome.turns, usage=result.outcome.usage, cost_usd=result.stats.cost_usd
            )
        return result
