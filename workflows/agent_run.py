"""The workflow as a Temporal client sees it."""

import asyncio
import contextlib
import json
from collections.abc import Sequence
from typing import Any

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError

from outlast.base.text import clip
from outlast.core.protocol.outcomes import Cancelled, Failed, RunResult, State
from outlast.core.protocol.signals import SIGNALS
from outlast.core.protocol.steps import (
    CHILD_OF,
    LATE_RESULT,
    REQUESTS_BELOW,
    WORKFLOW,
    Begin,
    BeginResult,
    Carryover,
    Signal,
    Status,
    Totals,
    to_payload,
)

from .children import report_requests
from .details import show_details
from .dispatch import StepFailed, Steps
from .loop import Loop
from .signals import Inbox, carry

_CARRIED = "$progress"
_TEMPORAL_CANCEL = Signal(name="cancel", payload='{"reason": "The workflow was cancelled in Temporal."}')


# The sandbox would import the package again for every run. Replay tests hold this code to determinism.
@workflow.defn(
    name=WORKFLOW, sandboxed=False, failure_exception_types=[json.JSONDecodeError, UnicodeDecodeError]
)
class AgentRun:
    """Payloads arrive unread, so that a malformed one is answered and recorded instead of dropped."""

    def __init__(self) -> None:
        self._inbox = Inbox()
        self._loop: Loop | None = None
        self._ended = False
        self._tasks: list[asyncio.Task[None]] = []

    @workflow.run
    async def run(self, *inputs: Any) -> dict[str, Any]:
        # Temporal cancels this task alone. The work goes on in another, so that it ends in good order.
        work = asyncio.create_task(self._work(inputs))
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: work.done() or workflow.cancellation_reason() is not None)
        cancelled = workflow.cancellation_reason() is not None
        if cancelled and not work.done():
            self._inbox.post(_TEMPORAL_CANCEL)
        while not work.done():
            with contextlib.suppress(asyncio.CancelledError):
                await workflow.wait_condition(work.done)
        result = work.result()
        if isinstance(result, Carryover):
            workflow.continue_as_new({_CARRIED: to_payload(result)})
        if self._inbox.reopen and not cancelled:
            workflow.continue_as_new({"resume": True})
        payload = result.model_dump(mode="json")
        if isinstance(result.outcome, Failed):
            error = result.outcome.error
            raise ApplicationError(error.message, payload, type=error.kind, non_retryable=True)
        if cancelled and isinstance(result.outcome, Cancelled):
            raise asyncio.CancelledError
        return payload

    @workflow.signal(dynamic=True)
    def signal(self, name: str, payloads: Sequence[RawValue]) -> None:
        if name in (REQUESTS_BELOW, LATE_RESULT):
            self._inbox.update(name, json.loads(_carry(payloads) or "null"))
        else:
            self._inbox.post(_signal(name, payloads))

    @workflow.update(dynamic=True)
    async def update(self, name: str, payloads: Sequence[RawValue]) -> dict[str, Any]:
        """Any signal can be sent as an update, which answers whether it was accepted."""
        letter = self._inbox.post(_signal(name, payloads))
        await workflow.wait_condition(lambda: letter.ack is not None)
        return letter.ack.model_dump(mode="json") if letter.ack else {}

    @workflow.query
    def status(self) -> dict[str, Any]:
        loop = self._loop
        return Status(
            state=self._state(),
            pending=[] if self._ended else self._inbox.pending,
            **dict(loop.tally if loop else Totals()),
        ).model_dump(mode="json")

    def _state(self) -> State:
        return "ended" if self._ended else self._loop.state if self._loop else "working"

    async def _work(self, inputs: Sequence[Any]) -> RunResult | Carryover:
        inbox, progress = self._inbox, await _begin(inputs)
        steps = Steps(progress.begun)
        if error := progress.begun.error:
            inbox.fail(error)
        elif progress.begun.over:
            inbox.stop = "cancelled"
        loop = self._loop = Loop(steps, inbox, progress)
        self._tasks = [asyncio.create_task(inbox.serve(steps))]
        self._tasks.append(asyncio.create_task(inbox.keep_time(progress.begun.deadline_at)))
        if (parent := workflow.info().parent) and progress.begun.in_tree:
            self._tasks.append(asyncio.create_task(report_requests(inbox, parent.workflow_id)))
        self._tasks.append(asyncio.create_task(show_details(lambda: (self._state(), self._inbox.pending))))
        refused = (
            error and not progress.begun.segment and RunResult.unstarted(workflow.info().workflow_id, error)
        )
        while True:
            result = refused or await loop.run()
            self._ended = result is not None
            await workflow.wait_condition(lambda: inbox.drained and workflow.all_handlers_finished())
            if result or not inbox.stop:
                return result or loop.progress()


async def _begin(inputs: Sequence[Any]) -> Carryover:
    info = workflow.info()
    if info.continued_run_id and inputs and isinstance(inputs[0], dict) and _CARRIED in inputs[0]:
        return Carryover.model_validate(inputs[0][_CARRIED])
    step = Begin(execution=info.first_execution_run_id, payload=carry(inputs))
    match inputs:
        case [{**given}] if info.parent and isinstance(given.get(CHILD_OF), int):
            step = step.replace(parent=info.parent.workflow_id, call=given[CHILD_OF])
    try:
        begun = await Steps(BeginResult()).take(step, local=True)
    except StepFailed as failure:
        begun = BeginResult(error=failure.error)
    return Carryover(begun=begun)


def _signal(name: str, payloads: Sequence[RawValue]) -> Signal:
    return Signal(name=clip(name, 80), payload=_carry(payloads), known=name in SIGNALS)


def _carry(payloads: Sequence[RawValue]) -> str | None:
    try:
        return carry([workflow.payload_converter().from_payload(raw.payload) for raw in payloads])
    except Exception:
        return None
