"""Model calls beside the conversation: they see only their own prompt, and the run pays for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from outlast.activities.runtime.attempts import Attempt
from outlast.agent import Agent
from outlast.core.context.messages import Prompt, Reply, UserMessage
from outlast.core.log import entries as e
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.protocol.outcomes import Error
from outlast.store.journal import Transaction

from .billing import BilledCall, ModelFailure, ModelRequest, Retry, model_for, release_lost, reserve

T = TypeVar("T")


class Stopped(Exception):
    """The run is stopping, so the call was not made or not finished."""


@dataclass(frozen=True, kw_only=True)
class AuxiliaryCall(Generic[T]):
    """`apply` takes the reply, or why there is none, in the transaction that pays for it."""

    step: str
    purpose: e.Purpose
    instructions: str
    prompt: str
    apply: Callable[[Transaction, Reply | Error], T]


async def ask_aside(attempt: Attempt, agent: Agent, aside: AuxiliaryCall[T]) -> T:
    def claim(tx: Transaction) -> BilledCall | Retry | tuple[T]:
        if attempt.halted(tx.state):
            raise Stopped
        release_lost(tx, attempt, aside.step)
        prompt = Prompt(instructions=aside.instructions, messages=[UserMessage(text=aside.prompt)])
        tokens = len((aside.instructions + aside.prompt).encode()) // BYTES_A_TOKEN + 16
        order = ModelRequest(
            purpose=aside.purpose, model=model_for(agent, tx.state), prompt=prompt, prompt_tokens=tokens
        )
        if isinstance(call := reserve(tx, attempt, aside.step, agent, order), BilledCall | Retry):
            return call
        return (aside.apply(tx, Error(kind=call, message="The run's budget cannot pay for the call.")),)

    call = await attempt.transact(claim)
    if isinstance(call, Retry):
        raise call.error()
    if isinstance(call, tuple):
        return call[0]
    reply = await call.make()

    def commit(tx: Transaction) -> Retry | tuple[T] | None:
        if not call.held(tx):
            return Retry.superseded()
        if not isinstance(reply, ModelFailure):
            call.bill(tx, reply)
            return (aside.apply(tx, reply),)
        return call.bill_broken(tx, reply, agent) or (
            (aside.apply(tx, reply.error),) if reply.cause else None
        )

    done = await attempt.commit(commit)
    if isinstance(done, tuple):
        return done[0]
    raise done.error() if done else Stopped
