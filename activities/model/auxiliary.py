"""Model calls beside the conversation, such as a summary. Each sees only its own prompt."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from outlast.activities.runtime.errors import StepError
from outlast.core.context.messages import Prompt, Reply, UserMessage
from outlast.core.log import entries as e
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import INTERRUPTED, Interrupted
from outlast.store.journal import Transaction

from .billing import Models
from .call import ModelCall, ModelFailure, ModelRequest

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class AuxiliaryCall(Generic[T]):
    """`apply` takes the reply, or why there is none, in the transaction that pays for it."""

    step: str
    purpose: e.Purpose
    instructions: str
    prompt: str
    apply: Callable[[Transaction, Reply | Error], T]

    def claim(self, tx: Transaction, models: Models) -> ModelCall | StepError | T:
        """The claimed call, or what `apply` makes of a budget that cannot pay for it."""
        prompt = Prompt(instructions=self.instructions, messages=[UserMessage(text=self.prompt)])
        tokens = len((self.instructions + self.prompt).encode()) // BYTES_A_TOKEN + 16
        call = models.claim(
            tx, self.step, ModelRequest(purpose=self.purpose, prompt=prompt, prompt_tokens=tokens)
        )
        if isinstance(call, str):
            return self.apply(tx, Error(kind=call, message="The run's budget cannot pay for the call."))
        return call

    def settle(
        self, tx: Transaction, call: ModelCall, reply: Reply | ModelFailure
    ) -> T | StepError | Interrupted:
        if isinstance(reply, Reply):
            call.bill(tx, reply)
            return self.apply(tx, reply)
        return call.bill_failure(tx, reply) or (self.apply(tx, reply.error) if reply.cause else INTERRUPTED)
