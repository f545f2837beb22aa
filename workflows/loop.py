"""The agent loop.

Each pass waits until nothing holds the run, then takes one step. Between passes the whole position
is a `Carryover`, so the workflow can roll over at any of them.
"""

import contextlib
from datetime import datetime
from functools import partial

from temporalio import workflow

from outlast.core.protocol.outcomes import Error, RunResult, State, StopCause
from outlast.core.protocol.steps import (
    CallModel,
    Carryover,
    CheckWork,
    Finish,
    Prepare,
    Step,
    Totals,
    TurnResult,
)

from .dispatch import StepFailed, Steps
from .signals import Inbox
from .tool_calls import Calls

_FORCED_ANSWER = ("max_turns", "token_budget", "cost_budget", "deadline", "monotony")


class Loop:
    def __init__(self, steps: Steps, inbox: Inbox, progress: Carryover) -> None:
        self.tally = progress.begun.tally
        self._steps, self._inbox, self._count = steps, inbox, progress.steps
        self._calls = Calls(steps, inbox, self._keep_tally)
        self._calls.add(progress.begun.calls)
        inbox.paused = progress.paused

    async def run(self) -> RunResult | None:
        """Go on until the run ends, or return None when it is time to roll over."""
        inbox = self._inbox
        while True:
            await self._wait_until_free()
            try:
                if inbox.stop:
                    result = await self._end(inbox.stop, inbox.error)
                elif self._rollover_due():
                    return None
                elif self._calls.left():
                    await inbox.unless_stopped(self._calls.run_next())
                    continue
                else:
                    result = await self._take_turn()
            except StepFailed as failure:
                inbox.fail(failure.error)
                continue
            if result:
                return result

    @property
    def state(self) -> State:
        if self._inbox.paused:
            return "paused"
        return "waiting" if self._inbox.pending else "sleeping" if self._calls.asleep_until() else "working"

    def progress(self) -> Carryover:
        begun = self._steps.begun.replace(tally=self.tally, calls=self._calls.left())
        return Carryover(begun=begun, steps=self._count, paused=self._inbox.paused)

    async def _wait_until_free(self) -> None:
        def moved(alarm: datetime | None) -> bool:
            return self._is_free() or self._calls.asleep_until() != alarm

        # The first wait lets the clock post a deadline that has already passed.
        await workflow.wait_condition(lambda: self._inbox.drained)
        while not self._is_free():
            alarm = self._calls.asleep_until()
            with contextlib.suppress(TimeoutError):
                await workflow.wait_condition(
                    partial(moved, alarm), timeout=alarm - workflow.now() if alarm else None
                )

    def _is_free(self) -> bool:
        inbox = self._inbox
        held = inbox.paused or inbox.requests or self._calls.asleep_until()
        return inbox.drained and (not held or inbox.stop is not None or self._rollover_due())

    def _rollover_due(self) -> bool:
        info = workflow.info()
        long = info.get_current_history_length() > self._steps.begun.rollover_events
        return (long or info.is_continue_as_new_suggested()) and workflow.cancellation_reason() is None

    async def _take_turn(self) -> RunResult | None:
        turned = await (self._prepare() if self._steps.begun.prepare else self._call_model())
        if turned.check:
            turned = await self._step(CheckWork(n=self._count))
        self._calls.add(turned.calls)
        if turned.cause is None:
            return None
        await workflow.wait_condition(lambda: self._inbox.drained)
        if turned.cause != "failed" and (self._inbox.stop or self._inbox.paused):
            # The next model step finds the same reason to end, if it still holds, without a call.
            return None
        return await self._end(turned.cause, turned.error)

    async def _prepare(self) -> TurnResult:
        turned = await self._step(Prepare())
        self._steps.begun = self._steps.begun.replace(prepare=False, host=turned.host)
        return turned

    async def _call_model(self, forced: StopCause | None = None) -> TurnResult:
        self._count += 1
        return await self._step(CallModel(n=self._count, forced=forced), past_deadline=forced is not None)

    async def _step(self, step: Step[TurnResult], *, past_deadline: bool = False) -> TurnResult:
        work, busy = self._steps.take(step, summary=step.label), not isinstance(step, CallModel)
        turned = (
            await self._inbox.unless_stopped(work, past_deadline=past_deadline, busy=busy) or TurnResult()
        )
        self.tally = turned.tally or self.tally
        return turned

    def _keep_tally(self, tally: Totals) -> None:
        self.tally = max(self.tally, tally, key=lambda each: each.usage.total)

    async def _end(self, cause: StopCause, error: Error | None) -> RunResult | None:
        """The one way out. It returns None only when steering gives the model another turn."""
        inbox = self._inbox
        await self._calls.children.settle()
        if cause in _FORCED_ANSWER:
            if inbox.stop in (None, "deadline"):
                await self._call_model(forced=cause)
            if inbox.stop in ("cancelled", "failed"):
                cause, error = inbox.stop, inbox.error
        try:
            finished = await self._steps.take(Finish(cause=cause, error=error), local=True)
        except StepFailed as failure:
            return RunResult.unstarted(workflow.info().workflow_id, failure.error)
        inbox.reopen |= finished.reopen
        if result := finished.result:
            self.tally = Totals(
                turns=result.outcome.turns, usage=result.outcome.usage, cost_usd=result.stats.cost_usd
            )
        return result
