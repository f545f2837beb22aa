"""The workflow as a Temporal client sees it: how it starts and ends, and its `status` query."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Sequence
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ApplicationError

from outlast.core.protocol import steps
from outlast.core.protocol.carryover import Carryover
from outlast.core.protocol.outcomes import Cancelled, Failed, RunResult, State

from .details import show_details
from .dispatch import Dispatcher, StepFailed
from .loop import Loop
from .reports import report_end, report_requests
from .signals import SignalHandlers, as_json
from .timers import keep_time

UNREADABLE = [json.JSONDecodeError, UnicodeDecodeError]
_CARRIED = "$progress"
_TEMPORAL_CANCEL = steps.Signal(
    name="cancel", payload='{"reason": "The workflow was cancelled in Temporal."}'
)


# The sandbox would import the package again for every run. Replay tests hold this code to determinism.
@workflow.defn(name=steps.WORKFLOW, sandboxed=False, failure_exception_types=UNREADABLE)
class AgentRun(SignalHandlers):
    _loop: Loop | None = None
    _ended = False

    @workflow.run
    async def run(self, *inputs: Any) -> dict[str, Any]:
        # Temporal cancels this task alone. The work goes on in another, so that it ends in good order.
        work = asyncio.create_task(self._work(inputs))
        await self._wait(lambda: work.done() or workflow.cancellation_reason() is not None)
        cancelled = workflow.cancellation_reason() is not None
        if cancelled and not work.done():
            self.control.post(_TEMPORAL_CANCEL)
        while not work.done():
            await self._wait(work.done)

        result = work.result()
        if isinstance(result, Carryover):
            workflow.continue_as_new({_CARRIED: steps.to_payload(result)})
        if self.control.reopen and not cancelled:
            workflow.continue_as_new({"resume": True, "message_id": workflow.info().run_id})
        payload = result.model_dump(mode="json")
        if isinstance(result.outcome, Failed):
            error = result.outcome.error
            raise ApplicationError(error.message, payload, type=error.kind, non_retryable=True)
        if cancelled and isinstance(result.outcome, Cancelled):
            raise asyncio.CancelledError
        return payload

    @workflow.query
    def status(self) -> dict[str, Any]:
        pending, why = ([], None) if self._ended else (self.control.pending, self.control.why)
        return steps.Status(
            state=self._state(), pending=pending, why=why, **dict(self.control.totals)
        ).model_dump(mode="json")

    def _state(self) -> State:
        return "ended" if self._ended else self._loop.state if self._loop else "working"

    async def _wait(self, until: Callable[[], bool]) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: until() or self.control.crash is not None)
        if self.control.crash:
            raise self.control.crash

    async def _work(self, inputs: Sequence[Any]) -> RunResult | Carryover:
        control, carried, info = self.control, await _begin(inputs), workflow.info()
        begun, dispatcher = carried.begun, Dispatcher(carried.begun)
        if begun.error:
            control.fail(begun.error)
        elif begun.over:
            control.stop = "cancelled"
        loop = self._loop = Loop(dispatcher, control, carried)
        control.in_background(self.record_signals(dispatcher))
        control.in_background(keep_time(control, begun.deadline_at))
        parent_id = info.parent.workflow_id if info.parent and begun.in_tree else None
        if parent_id:
            control.in_background(report_requests(control, parent_id))
        control.in_background(show_details(lambda: (self._state(), control.pending)))

        refused = begun.error and not begun.segment and RunResult.unstarted(info.workflow_id, begun.error)

        def quiet() -> bool:
            return not control.queue and workflow.all_handlers_finished() and loop.children.up_to_date()

        while True:
            result = refused or await loop.run()
            self._ended = result is not None
            if result and parent_id:
                await report_end(parent_id)
            elif not result:
                await self.hear_cancel()
            await workflow.wait_condition(quiet)
            if result or (not control.stop and workflow.cancellation_reason() is None):
                return result or loop.carryover()


async def _begin(inputs: Sequence[Any]) -> Carryover:
    info = workflow.info()
    if info.continued_run_id and inputs and isinstance(inputs[0], dict) and _CARRIED in inputs[0]:
        return Carryover.model_validate(inputs[0][_CARRIED])
    step = steps.Begin(execution=info.first_execution_run_id, payload=as_json(inputs))
    match inputs:
        case [{**given}] if info.parent and isinstance(given.get(steps.CHILD_OF), int):
            step = step.replace(parent=info.parent.workflow_id, call=given[steps.CHILD_OF])
    try:
        begun = await Dispatcher(steps.BeginResult()).take(step, local=True)
    except StepFailed as failure:
        begun = steps.BeginResult(error=failure.error)
    return Carryover(begun=begun.replace(in_tree=True) if step.parent else begun)
