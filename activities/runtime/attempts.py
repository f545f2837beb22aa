"""What every activity has in common: its journal key, its heartbeat and its access to the run."""

import asyncio
import json
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import TypeVar

from outlast.base.errors import InvalidInput, RunNotFound
from outlast.base.records import InputModel
from outlast.base.text import digest
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.steps import MAX_PAYLOAD
from outlast.store.errors import StoreUnavailable
from outlast.store.journal import StepKey, Transaction
from outlast.store.payloads import Unpacked

from .errors import Retry, StepError
from .inflight import StepInFlight
from .run import RunContext
from .worker import WorkerContext

T = TypeVar("T")


_WARN_EVERY = 60
logger = logging.getLogger("outlast")
RESET = (
    "The workflow was reset in Temporal, but the run's record and its side effects cannot be rewound. "
    "Use `outlast fork` to start again from an earlier turn."
)


@dataclass(frozen=True, slots=True)
class Attempt:
    """One try at a step. `number` is 0 for a local activity, so that any regular attempt outranks it.

    `name` is the step's name in the journal, if it has one.
    """

    worker: WorkerContext
    run_id: str
    segment: int
    number: int
    input: str
    inflight: StepInFlight
    reset: bool
    name: str = ""
    _births: set[datetime] = field(default_factory=set, init=False)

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
            raise Retry.superseded()

    def run_context(self, state: RunState, call: OpenCall | None = None) -> RunContext:
        """With the agent and the context that the call was made with, or else with the present ones."""
        return RunContext.of(self.worker, state, call)

    async def peek(self, function: Callable[[RunState], T]) -> T:
        return await self.worker.store.journal.peek(self.run_id, lambda state: function(self._same(state)))

    async def transact(self, function: Callable[[Transaction], T | StepError]) -> T:
        def checked(tx: Transaction) -> T | StepError:
            if tx.begun:
                self._same(tx.state)
            return function(tx)

        result = await self.worker.store.journal.transact(
            self.run_id, checked, step=(self.segment, self.name)
        )
        if isinstance(result, StepError):
            raise result
        return result

    def _same(self, state: RunState) -> RunState:
        """Once a run is erased or pruned, another may take its id. Nothing may pass between the two."""
        self._births.add(state.born)
        if len(self._births) > 1:
            raise RunNotFound(self.run_id)
        return state

    async def commit(self, function: Callable[[Transaction], T | StepError]) -> T:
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

    async def unpack(self, payload: str | None) -> Unpacked:
        """The JSON that a caller sent, which came through the store if it was large or sealed."""
        if payload is None:
            raise InvalidInput(f"The payload must be one JSON value of at most {MAX_PAYLOAD:,} bytes.")
        return await self.worker.store.unpack(self.run_id, json.loads(payload))

    async def repack(self, payload: str | None, left: InputModel, blocked: str | None = None) -> None:
        """If that JSON came through the store, keep only what the hooks have `left` of it there."""
        await self.worker.store.repack(self.run_id, json.loads(payload or "null"), left, blocked)
