"""A run as a child of your own workflow."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    ChildWorkflowError,
    FailureError,
    TerminatedError,
    WorkflowAlreadyStartedError,
)

from .base.errors import InvalidInput, OutlastError, RunExists
from .base.records import InputModel
from .base.text import canonical
from .core.log.ending import abandoned
from .core.policy.policy import Policy
from .core.protocol.inputs import RunInput, check_run_id
from .core.protocol.outcomes import Cancelled, Done, Error, Failed, RunResult, Stats, Verdict
from .core.protocol.requests import Choice
from .core.protocol.signals import Decision, Signed, Steer
from .core.protocol.steps import MAX_PAYLOAD, WORKFLOW
from .core.replies.answers import AnswerType
from .core.spending.budget import Budget

if TYPE_CHECKING:
    from .agent import Agent


class ChildRun:
    """A workflow's handle on a run. Get one from `start_agent`. A signal to an ended run does nothing."""

    def __init__(
        self, run_id: str, fields: Mapping[str, Any], options: Mapping[str, Any], answer: AnswerType | None
    ) -> None:
        self.id = run_id
        self._handle: workflow.ChildWorkflowHandle[Any, Any] | None = None
        self._answer = answer
        # Nothing cancels this task. Temporal's own cancellation would end the child with no result.
        self._ending = asyncio.create_task(self._attend(fields, options))

    def done(self) -> bool:
        return self._ending.done()

    async def result(self) -> RunResult:
        """Wait for the run to end. Every ending is a result, a failure or a cancellation too.

        Cancelling this wait cancels the run, and raises once that has ended. Its result is then here.
        """
        await self._wait(self.done)
        return self._ending.result()

    async def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        await self._signal("cancel", Signed, by=by, reason=reason)

    async def pause(self, *, by: str | None = None, reason: str | None = None) -> None:
        await self._signal("pause", Signed, by=by, reason=reason)

    async def unpause(self, *, by: str | None = None, reason: str | None = None) -> None:
        await self._signal("unpause", Signed, by=by, reason=reason)

    async def wake(self, *, by: str | None = None, reason: str | None = None) -> None:
        await self._signal("wake", Signed, by=by, reason=reason)

    async def steer(self, text: str, *, by: str | None = None) -> None:
        await self._signal("steer", Steer, text=text, by=by)

    async def decide(self, request_id: str, choice: Choice, **details: Any) -> None:
        """`details` are `by`, `reason`, `arguments`, `remember` and `text`."""
        await self._signal("decide", Decision, request_id=request_id, decision=choice, **details)

    def _launched(self) -> bool:
        return self._handle is not None or self.done()

    async def _wait(self, until: Callable[[], bool]) -> None:
        try:
            await workflow.wait_condition(until)
        except asyncio.CancelledError:
            await workflow.wait_condition(self._launched)
            await self.cancel(reason="The workflow that started the run stopped waiting for it.")
            await workflow.wait_condition(self.done)
            raise

    async def _signal(self, name: str, kind: type[Signed], **fields: Any) -> None:
        try:
            payload = _payload(kind, {"via": "workflow", **fields}, f'The "{name}" signal')
        except InvalidInput as error:
            # Any other kind of exception would have Temporal retry the workflow's task for ever.
            raise ApplicationError(str(error), type="invalid_input", non_retryable=True) from None
        if self._handle and not self.done():
            with contextlib.suppress(ApplicationError):
                await self._handle.signal(name, payload)

    async def _attend(self, fields: Mapping[str, Any], options: Mapping[str, Any]) -> RunResult:
        try:
            check_run_id(self.id)
            payload = _payload(RunInput, fields, "The run's input")
            self._handle = await workflow.start_child_workflow(WORKFLOW, payload, id=self.id, **options)
            returned = await self._handle
        except InvalidInput as error:
            return RunResult.unstarted(self.id, Error(kind="invalid_input", message=str(error)))
        except WorkflowAlreadyStartedError:
            return RunResult.unstarted(self.id, Error(kind="run_exists", message=str(RunExists(self.id))))
        except ChildWorkflowError as error:
            return _result_of(self.id, error.cause)
        return _typed(RunResult.model_validate(returned), self._answer)


async def start_agent(
    agent: "Agent | str",
    task: str,
    *,
    id: str | None = None,
    task_queue: str | None = None,
    budget: Budget | None = None,
    policy: Policy | None = None,
    context: Any = None,
    labels: Mapping[str, str] | None = None,
    output: Any = None,
    parent_close_policy: workflow.ParentClosePolicy = workflow.ParentClosePolicy.REQUEST_CANCEL,
) -> ChildRun:
    """Start a run from inside a workflow. The options are those of `run_agent`.

    Args:
        parent_close_policy: `ABANDON` lets the run go on when the workflow ends or continues as new.
    """
    if not workflow.in_workflow():
        raise OutlastError("run_agent and start_agent work inside a workflow. Elsewhere, use Runs.start.")
    name, kind = getattr(agent, "name", agent), output or getattr(agent, "output", None)
    run = ChildRun(
        f"run-{workflow.uuid4().hex[:12]}" if id is None else id,
        {
            "agent": name,
            "task": task,
            "budget": budget,
            "policy": policy,
            "context": context,
            "labels": labels,
        },
        {
            "task_queue": task_queue,
            "static_summary": str(name)[:64],
            "parent_close_policy": parent_close_policy,
        },
        None if kind in (None, str) else AnswerType(kind),
    )
    await run._wait(run._launched)
    return run


async def run_agent(
    agent: "Agent | str",
    task: str,
    *,
    id: str | None = None,
    task_queue: str | None = None,
    budget: Budget | None = None,
    policy: Policy | None = None,
    context: Any = None,
    labels: Mapping[str, str] | None = None,
    output: Any = None,
) -> RunResult:
    """Run an agent from inside a workflow, and return its result however it ends.

    Args:
        id: Unset: a new one, which is the same on replay.
        task_queue: Where a worker serves the agent. Unset: the workflow's own.
        output: The type of `Done.output`. Unset: the `Agent`'s, or plain JSON for a name.
    """
    run = await start_agent(
        agent,
        task,
        id=id,
        task_queue=task_queue,
        budget=budget,
        policy=policy,
        context=context,
        labels=labels,
        output=output,
    )
    return await run.result()


def _payload(kind: type[InputModel], fields: Mapping[str, Any], what: str) -> Any:
    """Plain JSON, which any data converter can carry."""
    given = kind.parse({name: value for name, value in fields.items() if value is not None}, what)
    payload = given.model_dump(mode="json", exclude_unset=True)
    if len(json.dumps(payload)) > MAX_PAYLOAD:
        raise InvalidInput(
            f"{what} is over {MAX_PAYLOAD:,} bytes of JSON. Pass a reference that a tool reads."
        )
    return payload


def _result_of(run_id: str, cause: BaseException | None) -> RunResult:
    if isinstance(cause, ApplicationError) and cause.details:
        return RunResult.model_validate(cause.details[0])
    # Temporal closed the workflow with no result, so only the store knows what the run did and spent.
    outcome: Cancelled | Failed = Cancelled()
    if not isinstance(cause, CancelledError):
        how = cause.message if isinstance(cause, FailureError) else str(cause)
        outcome = Failed(
            error=abandoned(how, "terminated" if isinstance(cause, TerminatedError) else "closed")
        )
    stats = Stats(stop_cause=outcome.kind, usage_complete=False)
    return RunResult(run_id=run_id, outcome=outcome, stats=stats, truncated=True)


def _typed(result: RunResult, answer: AnswerType | None) -> RunResult:
    """The output is of the type or it is None. One that does not fit fails the verdict."""
    done = result.outcome
    if answer is None or not isinstance(done, Done):
        return result
    if done.output is None and (result.truncated or not result.ok):
        return result
    try:
        changes = {"output": answer.read(done.text if done.output is None else canonical(done.output))}
    except InvalidInput as error:
        changes = {"output": None, "verified": Verdict(passed=False, reason=str(error))}
    return result.replace(outcome=done.replace(**changes))
