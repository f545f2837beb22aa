"""What a turn and the forced answer share: how the step opens, and how its result is recorded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Retry, StepError
from outlast.core.protocol.steps import INTERRUPTED, End, TurnResult
from outlast.store.journal import StepKey, Transaction

from .billing import Models
from .call import ModelCall

T = TypeVar("T")


@dataclass(slots=True)
class ModelStep:
    attempt: Attempt
    key: StepKey
    models: Models

    async def claim(self, choose: Callable[[Transaction], T | TurnResult | StepError]) -> T | TurnResult:
        """Take the step and let `choose` claim a call, unless it is on record or the run is stopping."""

        def unless_settled(tx: Transaction) -> T | TurnResult | StepError:
            if settled := self._settled(tx):
                return settled
            self.models.release_lost(tx, self.key.step)
            chosen = choose(tx)
            return self._record(tx, chosen) if isinstance(chosen, TurnResult) else chosen

        return await self.attempt.transact(unless_settled)

    async def commit(
        self, call: ModelCall, conclude: Callable[[Transaction], TurnResult | StepError]
    ) -> TurnResult:
        """Record the call's outcome, unless another attempt has taken the step over."""

        def unless_superseded(tx: Transaction) -> TurnResult | StepError:
            if not call.held(tx):
                return self._settled(tx) or Retry.superseded()
            result = conclude(tx)
            return result if isinstance(result, StepError) else self._record(tx, result)

        return await self.attempt.commit(unless_superseded)

    def _settled(self, tx: Transaction) -> TurnResult | None:
        if (recorded := tx.recorded(self.key, TurnResult)) or not self.attempt.halted(tx.state):
            return recorded
        return INTERRUPTED if self.attempt.current(tx.state) else End(cause="cancelled")

    def _record(self, tx: Transaction, result: TurnResult) -> TurnResult:
        return tx.record(self.key, result.replace(tally=tx.state.totals))
