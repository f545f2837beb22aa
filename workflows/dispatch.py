"""Running a step as an activity: on which task queue, with which timeouts and retries."""

import asyncio
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError, TimeoutError

from outlast.base.records import Record
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import (
    MOVED,
    BeginResult,
    CallModel,
    Move,
    PrepareResult,
    Step,
    mark_of,
    queue_of,
    to_payload,
)

R = TypeVar("R", bound=Record)

# Activities keep their own time limits and heartbeat meanwhile, so this one is never reached.
_NO_LIMIT = timedelta(days=365)
_HEARTBEAT = timedelta(seconds=12)
_HOST_PATIENCE = timedelta(seconds=5)
_LONGEST_PATIENCE = timedelta(hours=1)
_LOCAL_LIMIT = timedelta(seconds=7)
# An activity that should give up says so in its result. What is left is an outage, which only delays.
_FOREVER = RetryPolicy(initial_interval=timedelta(milliseconds=200), maximum_interval=timedelta(seconds=5))
_ONCE = RetryPolicy(maximum_attempts=1)


class Dispatcher:
    def __init__(self, begun: BeginResult) -> None:
        self.begun = begun
        self._address = {
            "segment": begun.segment,
            "store": begun.store,
            "mark": mark_of(workflow.info().original_execution_run_id),
        }

    def place(self, found: PrepareResult) -> None:
        self.begun = self.begun.replace(**found.model_dump(include={"host", "checkpoints", "move_after"}))

    async def take(
        self, step: Step[R], *, local: bool = False, summary: str | None = None, prefer_host: bool = False
    ) -> R:
        """Run the step until it has a result, on the machine that has the workspace if it uses that.

        A local step gets one try. Its retries would each add to history, so a regular one takes over,
        as it does from one that is slow or on the wrong machine.
        A step that only prefers that machine goes to any other when it does not answer.
        If the workspace can be restored, a wait for its machine is cut short to see whether that is lost.
        """
        patience = timedelta(seconds=self.begun.move_after or 0)
        while True:
            host = self.begun.host
            try:
                return await self._take(step, patience, local=local, summary=summary, prefer_host=prefer_host)
            except _Away:
                self.place(await self.take(Move(host=host or "")))
                # Each look adds to history, so a machine that stays busy is looked into less and less often.
                patience = min(2 * patience, _LONGEST_PATIENCE) if self.begun.host == host else patience

    async def _take(
        self, step: Step[R], patience: timedelta, *, local: bool, summary: str | None, prefer_host: bool
    ) -> R:
        payload, host = {**to_payload(step), **self._address}, self.begun.host
        uses = step.uses_workspace and not (isinstance(step, CallModel) and step.forced)
        queue = queue_of(workflow.info().task_queue, host) if host and (uses or prefer_host) else None
        wait = _HOST_PATIENCE if prefer_host else patience
        result: R
        if local and not (queue and prefer_host):
            try:
                done = await workflow.execute_local_activity(
                    step.activity,
                    {**payload, "only_on": host} if queue else payload,
                    start_to_close_timeout=_LOCAL_LIMIT,
                    retry_policy=_ONCE,
                    summary=summary,
                )
            except FailureError as error:
                if isinstance(error.cause or error, CancelledError):
                    raise asyncio.CancelledError from error
            else:
                if done is not None:
                    result = step.returns.model_validate(done)
                    return result
        try:
            done = await workflow.execute_activity(
                step.activity,
                payload,
                task_queue=queue,
                schedule_to_start_timeout=wait if queue and wait else None,
                start_to_close_timeout=_NO_LIMIT,
                heartbeat_timeout=_HEARTBEAT,
                retry_policy=_FOREVER,
                summary=summary,
            )
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise asyncio.CancelledError from error
            if queue and prefer_host and isinstance(error.cause, TimeoutError):
                return await self.take(step, summary=summary)
            failed = StepFailed(error)
            if failed.error.kind == MOVED or (queue and wait and isinstance(error.cause, TimeoutError)):
                raise _Away from error
            raise failed from error
        result = step.returns.model_validate(done)
        return result


class _Away(Exception):
    """The workspace's machine did not take the step."""


class StepFailed(Exception):
    """A step that no retry can mend."""

    def __init__(self, error: ActivityError) -> None:
        cause = error.cause if isinstance(error.cause, FailureError) else error
        kind = cause.type if isinstance(cause, ApplicationError) else None
        self.error = Error(kind=kind or "internal", message=cause.message)
        super().__init__(cause.message)
