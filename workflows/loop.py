"""The agent loop.

Each pass waits until nothing holds the run, then takes one step. Between passes the whole position
is a `Progress`, so the workflow can roll over at any of them.
"""

from temporalio import workflow

from outlast.core.outcomes import Error, RunResult, StopCause
from outlast.core.state import State
from outlast.core.steps import CallModel, CheckWork, Finish, Prepare, Progress, Step, Tally, Turned

from .calls import Calls
from .inbox import Inbox
from .steps import StepFailed, Steps

_FORCED_ANSWER = ("max_turns", "token_budget", "cost_budget", "deadline", "monotony")


class Loop:
    def __init__(self, steps: Steps, inbox: Inbox, progress: Progress) -> None:
        self.tally = progress.tally
        self._steps, self._inbox, self._count = steps, inbox, progress.steps
        self._prepared = not steps.begun.prepare
        self._calls = Calls(steps, inbox)
        self._calls.add(progress.calls)
        inbox.count, inbox.paused = progress.signals, progress.paused

    async def run(self) -> RunResult | None:
        """Go on until the run ends, or return None when it is time to roll over."""
        inbox = self._inbox
        while True:
            await workflow.wait_condition(self._can_move)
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
        return "waiting" if self._inbox.requests else "working"

    def progress(self) -> Progress:
        return Progress(
            begun=self._steps.begun.model_copy(update={"prepare": not self._prepared}),
            tally=self.tally,
            steps=self._count,
            signals=self._inbox.count,
            calls=self._calls.left(),
            paused=self._inbox.paused,
        )

    def _can_move(self) -> bool:
        inbox = self._inbox
        held = inbox.paused or bool(inbox.requests)
        return inbox.drained and (not held or inbox.stop is not None or self._rollover_due())

    def _rollover_due(self) -> bool:
        info = workflow.info()
        long = info.get_current_history_length() > self._steps.begun.rollover_events
        return (long or info.is_continue_as_new_suggested()) and workflow.cancellation_reason() is None

    async def _take_turn(self) -> RunResult | None:
        turned = await (self._call_model() if self._prepared else self._prepare())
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

    async def _prepare(self) -> Turned:
        turned = await self._inbox.unless_stopped(self._steps.take(Prepare()))
        self._prepared = turned is not None
        return turned or Turned()

    async def _call_model(self, forced: StopCause | None = None) -> Turned:
        self._count += 1
        return await self._step(CallModel(n=self._count, forced=forced), past_deadline=forced is not None)

    async def _step(self, step: Step[Turned], *, past_deadline: bool = False) -> Turned:
        turned = (
            await self._inbox.unless_stopped(self._steps.take(step), past_deadline=past_deadline) or Turned()
        )
        self.tally = turned.tally or self.tally
        return turned

    async def _end(self, cause: StopCause, error: Error | None) -> RunResult | None:
        """The one way out. It returns None only when steering gives the model another turn."""
        inbox = self._inbox
        if cause in _FORCED_ANSWER:
            await self._call_model(forced=cause)
            if inbox.stop in ("cancelled", "failed"):
                cause, error = inbox.stop, inbox.error
        try:
            result = (await self._steps.take(Finish(cause=cause, error=error), local=True)).result
        except StepFailed as failure:
            return RunResult.unstarted(workflow.info().workflow_id, failure.error)
        if result:
            self.tally = Tally(
                turns=result.outcome.turns, usage=result.outcome.usage, cost_usd=result.stats.cost_usd
            )
        return result
