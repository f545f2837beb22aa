"""Sub-agents: child workflows that pause, wake and stop with their parent, and show it their requests."""

import contextlib
from functools import partial
from typing import Any

from temporalio import workflow
from temporalio.exceptions import FailureError, WorkflowAlreadyStartedError

from outlast.core.protocol.lineage import AT_ONCE
from outlast.core.protocol.requests import Pending
from outlast.core.protocol.steps import CHILD_OF, REQUESTS_BELOW, WORKFLOW

from .control import Control

_MAX_REPORTED = 512 * 1024


class Children:
    def __init__(self, control: Control) -> None:
        self._control = control
        self._running: set[str] = set()

    async def run(self, run_id: str, call: int, tool: str) -> None:
        """Wait for the sub-agent to end. It goes on if this wait is cancelled, until `settle`."""
        while len(self._running) >= AT_ONCE:
            await workflow.wait_condition(lambda: len(self._running) < AT_ONCE)
        self._running.add(run_id)
        self._control.in_background(self._supervise(run_id, call, tool))
        await workflow.wait_condition(lambda: run_id not in self._running)

    async def settle(self) -> None:
        """Wait for all to end, as they do when the run stops: they share its deadline and hear its cancel."""
        await workflow.wait_condition(lambda: not self._running)

    async def _supervise(self, run_id: str, call: int, tool: str) -> None:
        try:
            if handle := await self._start(run_id, call, tool):
                await self._relay(handle)
                # Its ending is in the store, whatever became of its workflow.
                with contextlib.suppress(FailureError):
                    await handle
        finally:
            self._running.remove(run_id)
            self._control.below.pop(run_id, None)
            self._control.stalls_below.pop(run_id, None)

    async def _start(
        self, run_id: str, call: int, tool: str
    ) -> workflow.ChildWorkflowHandle[Any, Any] | None:
        while not self._control.stop:
            try:
                return await workflow.start_child_workflow(
                    WORKFLOW, {CHILD_OF: call}, id=run_id, static_summary=tool
                )
            except WorkflowAlreadyStartedError:
                # Temporal is still terminating the workflow that this one resumes.
                await workflow.sleep(1)
        return None

    async def _relay(self, handle: workflow.ChildWorkflowHandle[Any, Any]) -> None:
        control, payload = self._control, {"via": "parent"}

        def wanted() -> tuple[bool, bool, int]:
            return control.stop in ("cancelled", "failed"), control.paused, control.wakes

        def news(told: tuple[bool, bool, int]) -> bool:
            return handle.done() or wanted() != told

        told = (False, False, control.wakes)
        while not handle.done():
            before, told = told, wanted()
            names = ("cancel", "pause" if told[1] else "unpause", "wake")
            for name, old, new in zip(names, before, told, strict=True):
                if old != new:
                    with contextlib.suppress(FailureError):
                        await handle.signal(name, payload)
            await workflow.wait_condition(partial(news, told))


async def report_requests(control: Control, parent_id: str) -> None:
    """Keep the parent's view of the requests and stalls below it up to date, for the root's `status`."""
    parent, run_id = workflow.get_external_workflow_handle(parent_id), workflow.info().workflow_id
    reported: list[Pending] | None = None if workflow.info().continued_run_id else []
    why: str | None = None

    def changed() -> bool:
        return control.pending != reported or control.why != why

    while True:
        await workflow.wait_condition(changed)
        reported, why, room = control.pending, control.why, _MAX_REPORTED
        fitting = [
            each.model_dump(mode="json")
            for each in reported
            if (room := room - len(each.model_dump_json())) > 0
        ]
        with contextlib.suppress(FailureError):
            await parent.signal(REQUESTS_BELOW, {"run_id": run_id, "pending": fitting, "why": why})
