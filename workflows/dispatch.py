"""Running a step as an activity: on which task queue, with which timeouts and retries."""

import asyncio
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError, FailureError, TimeoutError

from outlast.base.records import Record
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import BeginResult, CallModel, Step, mark_of, queue_of, to_payload

R = TypeVar("R", bound=Record)

# Activities keep their own time limits and heartbeat meanwhile, so this one is never reached.
_NO_LIMIT = timedelta(days=365)
_HEARTBEAT = timedelta(seconds=10)
_HOST_PATIENCE = timedelta(seconds=5)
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

    async def take(
        self, step: Step[R], *, local: bool = False, summary: str | None = None, prefer_host: bool = False
    ) -> R:
        """Run the step until it has a result, on the machine that has the workspace if it uses that.

        A local step gets one try. Its retries would each add to history, so a regular one takes over.
        A step that only prefers that machine goes to any other when it does not answer.
        """
        payload, host = {**to_payload(step), **self._address}, self.begun.host
        uses = step.uses_workspace and not (isinstance(step, CallModel) and step.forced)
        queue = queue_of(workflow.info().task_queue, host) if host and (uses or prefer_host) else None
        result: R
        if local and not queue:
            try:
                done = await workflow.execute_local_activity(
                    step.activity,
                    payload,
                    start_to_close_timeout=_LOCAL_LIMIT,
                    retry_policy=_ONCE,
                    summary=summary,
                )
            except FailureError as error:
                if isinstance(error.cause or error, CancelledError):
                    raise asyncio.CancelledError from error
            else:
                result = step.returns.model_validate(done)
                return result
        try:
            done = await workflow.execute_activity(
                step.activity,
                payload,
                task_queue=queue,
                schedule_to_start_timeout=_HOST_PATIENCE if queue and prefer_host else None,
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
            raise StepFailed(error) from error
        result = step.returns.model_validate(done)
        return result


class StepFailed(Exception):
    """A step that no retry can mend."""

    def __init__(self, error: ActivityError) -> None:
        cause = error.cause if isinstance(error.cause, FailureError) else error
        kind = cause.type if isinstance(cause, ApplicationError) else None
        self.error = Error(kind=kind or "internal", message=cause.message)
        super().__init__(cause.message)
