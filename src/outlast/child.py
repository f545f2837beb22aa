"""A run as a child of your own workflow."""

import asyncio
import contextlib
import json
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Unpack

from temporalio import workflow
from temporalio.exceptions import (
    ApplicationError,
    CancelledError,
    ChildWorkflowError,
    FailureError,
    TerminatedError,
    WorkflowAlreadyStartedError,
)
from typing_extensions import TypeForm

from .base.errors import InvalidInput, OutlastError, RunExists, RunLive
from .base.media import Media
from .base.records import InputModel
from .core.log.ending import abandoned
from .core.protocol.inputs import RunInput, RunOptions, check_run_id, parse_keywords
from .core.protocol.outcomes import Cancelled, Error, Failed, Output, RunResult, Stats
from .core.protocol.requests import Choice
from .core.protocol.signal_methods import SignalMethods
from .core.protocol.signals import SIGNALS, DecisionDetails
from .core.protocol.steps import MAX_PAYLOAD, WORKFLOW
from .core.replies.answers import AnswerType, with_typed_output

if TYPE_CHECKING:
    from .agent import Agent

# With a plain None as the default, pyright would add it to the type of the output.
_UNSET: Any = None
_LONGEST_WAIT_SECONDS = 600


class ChildOptions(RunOptions, total=False):
    """The keywords of `run_agent` and `start_agent` that go to the run."""

    attachments: Iterable[Media]
    message_id: str | None
    resume: bool


class ChildRun(SignalMethods, Generic[Output]):
    """A workflow's handle on a run. Get one from `start_agent`. A signal to an ended run does nothing."""

    def __init__(self, run_id: str, fields: Mapping[str, Any], output: Any, **options: Any) -> None:
        self.id = run_id
        self._handle: workflow.ChildWorkflowHandle[Any, Any] | workflow.ExternalWorkflowHandle[Any] | None = (
            None
        )
        self._signals = 0
        # Nothing cancels this task. Temporal's own cancellation would end the child with no result.
        self._ending = asyncio.create_task(self._execute(fields, output, options))

    def done(self) -> bool:
        return self._ending.done()

    async def result(self) -> RunResult[Output]:
        """Wait for the run to end. Every ending is a result, a failure or a cancellation too.

        Cancelling this wait cancels the run, and raises once that has ended. Its result is then here.
        """
        await self._wait(self.done)
        return self._ending.result()

    async def decide(self, request_id: str, choice: Choice, **details: Unpack[DecisionDetails]) -> None:
        """Decide one of the run's open requests."""
        await self._signal("decide", request_id=request_id, decision=choice, **details)

    def _started(self) -> bool:
        return self._handle is not None or self.done()

    async def _wait(self, until: Callable[[], bool]) -> None:
        try:
            await workflow.wait_condition(until)
        except asyncio.CancelledError:
            await workflow.wait_condition(self._started)
            await self.cancel(reason="The workflow that started the run stopped waiting for it.")
            await workflow.wait_condition(self.done)
            raise

    async def _signal(self, name: str, **fields: object) -> None:
        try:
            payload = _payload(SIGNALS[name], {"via": "workflow", **fields}, f'The "{name}" signal')
        except InvalidInput as error:
            # Any other kind of exception would have Temporal retry the workflow's task for ever.
            raise ApplicationError(str(error), type="invalid_input", non_retryable=True) from None
        if self._handle and not self.done():
            with contextlib.suppress(ApplicationError):
                await self._handle.signal(name, payload)
            self._signals += 1

    async def _execute(self, fields: Mapping[str, Any], output: Any, options: Mapping[str, Any]) -> RunResult:
        try:
            check_run_id(self.id)
            payload = _payload(RunInput, fields, "The run's input")
            self._handle = child = await self._start(payload, options)
            returned = await child
        except InvalidInput as error:
            return RunResult.unstarted(self.id, Error(kind="invalid_input", message=str(error)))
        except WorkflowAlreadyStartedError:
            why = (RunLive if fields.get("resume") else RunExists)(self.id)
            return RunResult.unstarted(self.id, Error(kind="run_exists", message=str(why)))
        except ChildWorkflowError as error:
            return _result_of(self.id, error.cause)
        return with_typed_output(RunResult.model_validate(returned), output)

    async def _start(self, given: Any, options: Mapping[str, Any]) -> workflow.ChildWorkflowHandle[Any, Any]:
        """Start the child. A message joins a live run, and the child is then started once that has ended.

        A workflow can await only its own child. One whose message the run has had just returns the ending.
        """
        seconds = 0.25
        while True:
            try:
                return await workflow.start_child_workflow(WORKFLOW, given, id=self.id, **options)
            except WorkflowAlreadyStartedError:
                if "message_id" not in given:
                    raise
            if self._handle is None:
                live = workflow.get_external_workflow_handle(self.id)
                message = {"text": given.get("task"), "message_id": given["message_id"], "input": given}
                # If the run has ended meanwhile, the next start takes the message.
                with contextlib.suppress(ApplicationError):
                    await live.signal(
                        "steer", _payload(SIGNALS["steer"], {"via": "workflow", **message}, "The message")
                    )
                    self._handle = live
            seconds = 0.25 if await self._signalled(seconds) else min(seconds * 1.5, _LONGEST_WAIT_SECONDS)

    async def _signalled(self, seconds: float) -> bool:
        """Wait so long, or until this handle sends a signal, which may well end the run."""
        before = self._signals
        with contextlib.suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._signals > before, timeout=seconds)
        return self._signals > before


async def start_agent(
    agent: "Agent[Any, Output] | str",
    task: str,
    *,
    id: str | None = None,
    task_queue: str | None = None,
    output: TypeForm[Output] | None = _UNSET,
    parent_close_policy: workflow.ParentClosePolicy = workflow.ParentClosePolicy.REQUEST_CANCEL,
    **options: Unpack[ChildOptions],
) -> ChildRun[Output]:
    """Start a run from inside a workflow. The options are those of `run_agent`.

    Args:
        parent_close_policy: `ABANDON` lets the run go on when the workflow ends or continues as new.
    """
    if not workflow.in_workflow():
        raise OutlastError("run_agent and start_agent work inside a workflow. Elsewhere, use Runs.start.")
    name, kind = getattr(agent, "name", agent), output or getattr(agent, "output", None)
    if kind not in (None, str):
        AnswerType(kind)  # A type that cannot be an output is refused before the run starts.
    run = ChildRun(
        f"run-{workflow.uuid4().hex[:12]}" if id is None else id,
        {**options, "agent": name, "task": task, "overrides": getattr(agent, "overrides", ())},
        kind,
        task_queue=task_queue,
        static_summary=str(name)[:64],
        parent_close_policy=parent_close_policy,
    )
    await run._wait(run._started)
    return run


async def run_agent(
    agent: "Agent[Any, Output] | str",
    task: str,
    *,
    id: str | None = None,
    task_queue: str | None = None,
    output: TypeForm[Output] | None = _UNSET,
    **options: Unpack[ChildOptions],
) -> RunResult[Output]:
    """Run an agent from inside a workflow, and return its result however it ends.

    Args:
        id: Unset: a new one, which is the same on replay.
        task_queue: Where a worker serves the agent. Unset: the workflow's own.
        output: The type of `Done.output`. Unset: the `Agent`'s, or plain JSON for a name.
        options: `attachments`, `budget`, `policy`, `context` and `labels`, as for `Runs.start`. With a
            `message_id`, the task is a message that starts, joins or resumes the run, as for `Runs.send`.
            With `resume=True`, an ended run goes on, and the task may be empty.
    """
    run = await start_agent(agent, task, id=id, task_queue=task_queue, output=output, **options)
    return await run.result()


def _payload(kind: type[InputModel], fields: Mapping[str, Any], what: str) -> Any:
    """Plain JSON, which any data converter can carry."""
    payload = parse_keywords(kind, fields, what).model_dump(mode="json", exclude_unset=True)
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
