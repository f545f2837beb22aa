"""What every activity has in common: its journal key, its heartbeat and its access to the run."""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

from temporalio import activity
from temporalio.exceptions import ApplicationError

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.records import Record
from outlast.base.text import canonical, digest
from outlast.core.log.state import RunState
from outlast.core.protocol.steps import MAX_PAYLOAD, Finish, Step, mark_of, to_payload
from outlast.store.blobs import BLOB_KEY, get_blob
from outlast.store.database import OUTAGES
from outlast.store.errors import DamagedRecord, StepConflict
from outlast.store.journal import StepKey, Transaction

from .inflight import StepInFlight
from .worker import WorkerContext

T = TypeVar("T")
S = TypeVar("S", bound=Step[Any])

HEARTBEAT_SECONDS = 4
RESET = (
    "The workflow was reset in Temporal, but the run's record and its side effects cannot be rewound. "
    "Use `outlast fork` to start again from an earlier turn."
)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a step. `number` is 0 for a local activity, so that any regular attempt outranks it."""

    host: WorkerContext
    run_id: str
    segment: int
    number: int
    input: str
    flight: StepInFlight
    reset: bool

    def key(self, step: str, *parts: str) -> StepKey:
        return StepKey(self.segment, step, digest(*parts or (self.input,))[:16])

    def current(self, state: RunState) -> bool:
        """False for an attempt that turns up after its segment has ended."""
        return state.segment.started.segment == self.segment and not state.segment.ended

    def halted(self, state: RunState) -> bool:
        """Whether the step should start nothing more."""
        return not self.current(state) or state.segment.stop in self.flight.halts

    def outrank(self, holder: int) -> None:
        if holder > self.number:
            raise ApplicationError("A later attempt holds this step.", type="superseded")

    async def transact(self, function: Callable[[Transaction], T]) -> T:
        return await self.host.store.journal.transact(self.run_id, function)

    async def commit(self, function: Callable[[Transaction], T]) -> T:
        """Record work that is done. An outage is waited out here, since a retry would do the work again."""
        while True:
            with contextlib.suppress(*OUTAGES):
                return await self.transact(function)
            await asyncio.sleep(1)

    async def unpack(self, payload: str | None) -> object:
        """The JSON that a caller sent, which came through the store if it was large."""
        if payload is None:
            raise InvalidInput(f"The payload must be one JSON value of at most {MAX_PAYLOAD:,} bytes.")
        value = json.loads(payload)
        if isinstance(value, dict) and isinstance(key := value.get(BLOB_KEY), str) and key.isalnum():
            text = await self.host.store.database.read(lambda c: get_blob(c, self.run_id, key))
            if text is None:
                raise InvalidInput(
                    "The payload is in another store than the worker's. Give both one OUTLAST_STORE."
                )
            return json.loads(text)
        return value


def serve(
    host: WorkerContext, kind: type[S], work: Callable[[Attempt, S], Awaitable[Record]]
) -> Callable[..., Any]:
    """The Temporal activity for one kind of step."""

    @activity.defn(name=kind.activity)
    async def attempt(payload: Any) -> Any:
        info, step, given = activity.info(), kind.model_validate(payload), canonical(payload)
        run_id, number = info.workflow_id or "", 0 if info.is_local else info.attempt
        reset = step.mark != mark_of(info.workflow_run_id or "")
        if reset and kind is not Finish:
            raise ApplicationError(RESET, type="reset", non_retryable=True)

        # A local step can commit in a workflow task that is then lost, and come again after a rollover.
        asked = canonical({**payload, "mark": None})

        async def take(flight: StepInFlight) -> Record:
            if step.store and step.store != mark_of(await host.store.id()):
                raise RunNotFound(run_id)
            result = await work(Attempt(host, run_id, step.segment, number, asked, flight, reset), step)
            await host.notifier.announce(run_id, step.segment, result)
            return result

        try:
            with _heartbeats(info):
                return to_payload(await host.flights.fly(run_id, step.segment, kind.activity + given, take))
        except RunNotFound:
            message = (
                f'Run "{run_id}" has its record in another store than this worker\'s {host.store}. '
                "Give every worker on a task queue the same OUTLAST_STORE."
            )
            raise ApplicationError(message, type="wrong_store") from None
        except (StepConflict, DamagedRecord) as error:
            raise ApplicationError(str(error), type="record", non_retryable=True) from None

    return attempt


@contextlib.contextmanager
def _heartbeats(info: activity.Info) -> Iterator[None]:
    loop = asyncio.get_running_loop()
    timer: asyncio.TimerHandle

    def beat() -> None:
        nonlocal timer
        if not info.is_local:
            activity.heartbeat()
            timer = loop.call_later(HEARTBEAT_SECONDS, beat)

    timer = loop.call_later(HEARTBEAT_SECONDS, beat)
    try:
        yield
    finally:
        timer.cancel()
