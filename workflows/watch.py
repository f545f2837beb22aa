"""Acting for a run that is terminated or times out, and so runs no more code of its own.

Such a run has a child workflow that only waits. Temporal cancels it when the run's execution closes.
"""

import asyncio
import contextlib
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from outlast.core.protocol.steps import CLEAN_UP_ACTIVITY, WATCH_WORKFLOW, Watched, to_payload, watch_id

from .control import Control

_RETRY = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=1))


@workflow.defn(name=WATCH_WORKFLOW, sandboxed=False)
class Watch:
    @workflow.run
    async def run(self, watched: Any) -> None:
        with contextlib.suppress(asyncio.CancelledError):
            await workflow.wait_condition(lambda: False)
        await workflow.execute_activity(
            CLEAN_UP_ACTIVITY, watched, start_to_close_timeout=timedelta(seconds=30), retry_policy=_RETRY
        )


class Watcher:
    """A run's side of it. Once a segment has needed a watch, each of its executions starts one."""

    def __init__(self, control: Control, segment: int) -> None:
        self.needed = self._started = False
        self._control, self._segment = control, segment

    def start(self) -> None:
        if not self.needed:
            self.needed = True
            self._control.in_background(self._start())

    async def started(self) -> None:
        self.start()
        await workflow.wait_condition(lambda: self._started)

    async def _start(self) -> None:
        info = workflow.info()
        watched = Watched(
            run_id=info.workflow_id, segment=self._segment, execution=info.first_execution_run_id
        )
        # A workflow that was reset finds the watch of the original.
        with contextlib.suppress(WorkflowAlreadyStartedError):
            await workflow.start_child_workflow(
                WATCH_WORKFLOW,
                to_payload(watched),
                id=watch_id(info.original_execution_run_id),
                parent_close_policy=workflow.ParentClosePolicy.REQUEST_CANCEL,
            )
        self._started = True
