"""What every activity has in common: its journal key, its heartbeat and its access to the run."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import count
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.records import Record
from outlast.base.text import canonical, digest
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import MAX_PAYLOAD, Finish, Step, mark_of, to_payload
from outlast.store.errors import DamagedRecord, StepConflict, StoreUnavailable
from outlast.store.journal import StepKey, Transaction

from .inflight import StepInFlight
from .run import RunContext
from .worker import WorkerContext

T = TypeVar("T")
S = TypeVar("S", bound=Step[Any])

HEARTBEAT_SECONDS = 4
_WARN_EVERY = 60
logger = logging.getLogger("outlast")
RESET = (
    "The workflow was reset in Temporal, but the run's record and its side effects cannot be rewound. "
    "Use `outlast fork` to start again from an earlier turn."
)


@dataclass(frozen=True, slots=True)
class Retry:
    """Asks Temporal to try the step again. A transaction returns it, since raising would roll it back."""

    cause: Error
    delay: timedelta
    benign: bool = False

    def error(self) -> ApplicationError:
        category = ApplicationErrorCategory.BENIGN if self.benign else ApplicationErrorCategory.UNSPECIFIED
        return ApplicationError(
            self.cause.message, type=self.cause.kind, next_retry_delay=self.delay, category=category
        )


SUPERSEDED = Retry(
    Error(kind="superseded", message="Another attempt took this step over."), timedelta(seconds=0.2)
)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a step. `number` is 0 for a local activity, so that any regular attempt outranks it."""

    worker: WorkerContext
    run_id: str
    segment: int
    number: int
    input: str
    inflight: StepInFlight
    reset: bool
    scheduled_at: datetime

    def key(self, step: str, *parts: str) -> StepKey:
        return StepKey(self.segment, step, digest(*parts or (self.input,))[:16])

    def current(self, state: RunState) -> bool:
        """False for an attempt that turns up after its segment has ended."""
        return state.segment.started.segment == self.segment and not state.segment.ended

    def halted(self, state: RunState) -> bool:
        """Whether the step should start nothing more."""
        return not self.current(state) or state.segment.stop in self.inflight.halts

    def outrank(self, holder: int) -> None:
        if holder > self.number:
            raise SUPERSEDED.error()

    def run_context(self, state: RunState) -> RunContext:
        return RunContext.of(self.worker, state)

    async def peek(self, function: Callable[[RunState], T]) -> T:
        return await self.worker.store.journal.peek(self.run_id, function)

    async def transact(self, function: Callable[[Transaction], T | Retry]) -> T:
        result = await self.worker.store.journal.transact(self.run_id, function)
        if isinstance(result, Retry):
            raise result.error()
        return result

    async def commit(self, function: Callable[[Transaction], T | Retry]) -> T:
        """Record work that is done. An outage is waited out here, since a retry would do the work again."""
        tries = count()
        while True:
            try:
                return await self.transact(function)
            except StoreUnavailable as error:
                if next(tries) % _WARN_EVERY == 0:
                    logger.warning(
                        'Run "%s" has finished a step, and waits to record it: %s', self.run_id, error
                    )
                await asyncio.sleep(1)

    async def unpack(self, payload: str | None) -> object:
        """The JSON that a caller sent, which came through the store if it was large."""
        if payload is None:
            raise InvalidInput(f"The payload must be one JSON value of at most {MAX_PAYLOAD:,} bytes.")
        return await self.worker.store.unpack(self.run_id, json.loads(payload))


def as_activity(
    worker: WorkerContext, kind: type[S], work: Callable[[Attempt, S], Awaitable[Record]]
) -> Callable[..., Any]:
    """The Temporal activity for one kind of step."""

    @activity.defn(name=kind.activity)
    async def attempt(payload: Any) -> Any:
        info, step = activity.info(), kind.model_validate(payload)
        run_id, number = info.workflow_id or "", 0 if info.is_local else info.attempt
        reset = step.mark != mark_of(info.workflow_run_id or "")
        if reset and kind is not Finish:
            raise ApplicationError(RESET, type="reset", non_retryable=True)
        # A local step can commit in a workflow task that is then lost, and come again after a rollover.
        asked = canonical({**payload, "mark": None})

        async def take(inflight: StepInFlight) -> Record:
            if step.store and step.store != mark_of(await worker.store.id()):
                raise RunNotFound(run_id)
            result = await work(
                Attempt(worker, run_id, step.segment, number, asked, inflight, reset, info.scheduled_time),
                step,
            )
            await worker.notifier.announce(run_id, step.segment, result)
            return result

        try:
            with contextlib.nullcontext() if info.is_local else _heartbeats():
                return to_payload(
                    await worker.steps.take(run_id, step.segment, kind.activity + step.mark + asked, take)
                )
        except RunNotFound:
            message = (
                f'Run "{run_id}" has its record in another store than this worker\'s {worker.store}. '
                "Give every worker on a task queue the same OUTLAST_STORE."
            )
            raise ApplicationError(message, type="wrong_store") from None
        except (StepConflict, DamagedRecord) as error:
            raise ApplicationError(str(error), type="record", non_retryable=True) from None

    return attempt


@contextlib.contextmanager
def _heartbeats() -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        activity.heartbeat()
        timer = loop.call_later(HEARTBEAT_SECONDS, beat)

    timer = loop.call_later(HEARTBEAT_SECONDS, beat)
    try:
        yield
    finally:
        timer.cancel()
