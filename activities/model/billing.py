"""One model call, from its reservation to its bill. Every call that a run pays for goes through here."""

import asyncio
import contextlib
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio.exceptions import ApplicationError, ApplicationErrorCategory

from outlast.activities.runtime.attempts import Attempt
from outlast.agent import Agent
from outlast.base.text import clip, describe, scrub
from outlast.core.context.messages import AssistantMessage, Prompt, Reply, size_of
from outlast.core.log import entries as e
from outlast.core.log.ending import lost
from outlast.core.log.retries import model_in_turn, next_try
from outlast.core.log.state import RunState
from outlast.core.log.transcript import BYTES_A_TOKEN
from outlast.core.protocol.lineage import AT_ONCE
from outlast.core.protocol.outcomes import Error
from outlast.core.replies.calls_in_text import has_call_in_text
from outlast.core.replies.distinct import distinct
from outlast.core.spending.budget import LONG_ENDING, NOTHING, Amount, CapReached, Quote, Reservation, draw
from outlast.core.spending.reply_limit import USUAL_REPLY, reply_limit
from outlast.core.spending.usage import Usage
from outlast.models import Model, ModelError
from outlast.store.deltas import drop_deltas
from outlast.store.journal import Transaction

from .streaming import LiveReply


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """A model call that a step wants to make."""

    purpose: e.Purpose
    model: Model
    prompt: Prompt
    prompt_tokens: int
    window: int | None = None
    growth: int = 0
    seconds: float | None = None


@dataclass(frozen=True, slots=True)
class ModelFailure:
    """Why a call gave no reply. `cause` is None when the run stopped it."""

    error: Error
    cause: ModelError | None = None


@dataclass(frozen=True, slots=True)
class Retry:
    """Temporal is to try the step again. It is raised once its transaction has committed."""

    cause: Error
    delay: timedelta
    benign: bool = False

    @classmethod
    def superseded(cls) -> "Retry":
        return cls(
            Error(kind="superseded", message="Another attempt took this step over."), timedelta(seconds=0.2)
        )

    def error(self) -> ApplicationError:
        category = ApplicationErrorCategory.BENIGN if self.benign else ApplicationErrorCategory.UNSPECIFIED
        return ApplicationError(
            self.cause.message, type=self.cause.kind, next_retry_delay=self.delay, category=category
        )


def model_for(agent: Agent, state: RunState) -> Model:
    return agent.models[model_in_turn(state.segment.failures, len(agent.models))]


def window_of(agent: Agent, model: Model, state: RunState) -> int | None:
    known = (agent.context_window or model.context_window, state.windows.get(model.name))
    return min(filter(None, known), default=None)


def release_lost(tx: Transaction, attempt: Attempt, step: str) -> None:
    """Take the step over from an attempt that claimed it and has not reported."""
    if holder := tx.state.segment.claims.get(step):
        attempt.outrank(holder.attempt)
        tx.append(lost(holder))
        drop_deltas(tx.connection, tx.run_id)


def reserve(
    tx: Transaction, attempt: Attempt, step: str, agent: Agent, order: ModelRequest
) -> "BilledCall | CapReached | Retry":
    """Claim the step, give the reply its room, and reserve the most that the call can cost."""
    state, model, chosen = tx.state, order.model, agent.settings.max_output_tokens
    longest, cut_at = getattr(model, "max_output_tokens", None), state.segment.cut_at.get(order.purpose)
    limit = chosen or reply_limit(longest, window_of(agent, model, state), order.prompt_tokens, cut_at)
    prices, drawn = model.prices(order.prompt_tokens), None
    if state.segment.started.budget.caps_spend or state.tree_budget.caps_spend:
        wanted = limit or longest or USUAL_REPLY
        usual = LONG_ENDING if order.purpose == "forced_answer" else USUAL_REPLY
        quote = Quote(
            prompt_tokens=order.prompt_tokens,
            output_tokens=wanted,
            needed_tokens=wanted if chosen or cut_at is not None else usual,
            prices=prices,
            growth=order.growth,
            runs=AT_ONCE if state.lineage else 1,
            last=order.purpose != "turn",
        )
        if not isinstance(drawn := _draw(tx, quote, aside=order.purpose not in e.SPOKEN), Reservation):
            return drawn
        limit = drawn.max_output_tokens
    order = replace(order, prompt=replace(order.prompt, max_output_tokens=limit))
    claim = e.ModelCalled(
        step=step,
        attempt=attempt.number,
        purpose=order.purpose,
        model=order.model.name,
        priced=prices is not None,
        prompt_tokens=order.prompt_tokens,
        window=order.window,
        draw=drawn,
    )
    return BilledCall(attempt, order, tx.append(claim))


def _draw(tx: Transaction, quote: Quote, *, aside: bool) -> Reservation | CapReached | Retry:
    state = tx.state
    used = state.spend.charged + (state.segment.held if aside else NOTHING)
    own = (state.segment.started.budget, used)
    if (tree := tx.tree) is None or not state.tree_budget.caps_spend:
        return draw(quote, own)
    others = tree.others(tx.run_id, state.root_segment)
    alone = draw(quote, own, (state.tree_budget, used + others.settled))
    shared = draw(quote, own, (state.tree_budget, used + others.settled + others.flying))
    if not isinstance(alone, Reservation):
        return alone
    if isinstance(shared, Reservation) and shared.max_output_tokens >= min(
        alone.max_output_tokens, quote.needed_tokens
    ):
        return shared
    # Calls in flight give back most of what they reserve, so this one waits instead of going short.
    waiting = Error(
        kind="budget_busy", message="Other runs of the tree have reserved what is left of the budget."
    )
    return Retry(waiting, timedelta(seconds=0.2 + tx.now.microsecond / 2e6), benign=True)


class BilledCall:
    def __init__(self, attempt: Attempt, order: ModelRequest, claim: e.ModelCalled) -> None:
        self.order, self._attempt, self._claim = order, attempt, claim
        shown = order.purpose in e.SPOKEN
        self._stream = LiveReply(attempt.host.deltas, attempt.run_id, claim.seq, shown=shown)
        self._text = ""

    async def make(self) -> Reply | ModelFailure:
        order, flight = self.order, self._attempt.flight
        task = asyncio.create_task(order.model.complete(order.prompt, self._stream))
        try:
            if await flight.wait(task, order.seconds):
                return distinct(task.result())
            task.cancel()
            with contextlib.suppress(asyncio.CancelledError, Exception):
                await task
            # The provider may bill for a request that it has received and not begun to answer.
            self._stream.begin()
            if flight.stopped.done():
                return ModelFailure(Error(kind="stopped", message="The run was stopped."))
            return ModelFailure(
                Error(kind="timeout", message=f"The model took more than {order.seconds:g} s.")
            )
        except ModelError as error:
            return ModelFailure(Error(kind=error.kind, message=clip(scrub(str(error)), 4000)), error)
        except Exception as error:
            message = clip(f'Model "{order.model.name}" raised {describe(error)}', 4000)
            return ModelFailure(Error(kind="model", message=message), ModelError("bad_request", message))
        finally:
            self._text = self._stream.close()

    def held(self, tx: Transaction) -> bool:
        holder = tx.state.segment.claims.get(self._claim.step)
        return holder is not None and holder.seq == self._claim.seq

    def bill(
        self, tx: Transaction, reply: Reply, first_call: int | None = None, *, call_in_text: bool = False
    ) -> e.Replied:
        said = size_of([AssistantMessage(text=reply.text, calls=reply.calls)]) if reply.usage is None else 0
        usage = reply.usage or Usage(
            input_tokens=self.order.prompt_tokens, output_tokens=said // BYTES_A_TOKEN
        )
        cost = reply.prices.cost(usage) if reply.prices else self._cost(usage)
        entry = e.Replied(
            **vars(reply),
            step=self._claim.step,
            purpose=self.order.purpose,
            model=self._claim.model,
            cost_usd=cost if reply.usage else None,
            charged=Amount(tokens=usage.total, usd=cost or 0),
            first_call=first_call,
            call_in_text=call_in_text,
        )
        self._drop_deltas(tx)
        return tx.append(entry)

    def bill_broken(self, tx: Transaction, broken: ModelFailure, agent: Agent) -> Retry | None:
        """Record the failure, and say whether to try again."""
        cut, claim, segment, retry = self._stream.begun, self._claim, tx.state.segment, None
        retry_after = broken.cause.retry_after if broken.cause else None
        if broken.cause and broken.cause.transient and claim.purpose != "forced_answer":
            patience = None if segment.started.deadline_at else agent.settings.retry_for
            retry = next_try(segment.failures, len(agent.models), retry_after, tx.now, patience)
        entry = e.ModelFailed(
            step=claim.step,
            purpose=claim.purpose,
            model=claim.model,
            error=broken.error,
            cut=cut,
            text=self._text,
            call_in_text=has_call_in_text(self._text),
            usage=self._stream.so_far,
            cost_usd=self._cost(self._stream.so_far) if cut else 0,
            charged=claim.draw.reserved if cut and claim.draw else NOTHING,
            window=broken.cause and broken.cause.window,
            retry_at=tx.now + retry.delay if retry else None,
            next_model=retry.model if retry else 0,
            busy_until=tx.now + retry_after if retry_after else None,
        )
        self._drop_deltas(tx)
        tx.append(entry)
        return Retry(broken.error, retry.delay) if retry else None

    def _cost(self, usage: Usage) -> float | None:
        prices = self.order.model.prices(usage.input_tokens)
        return prices.cost(usage) if prices else None

    def _drop_deltas(self, tx: Transaction) -> None:
        if self._stream.stored:
            drop_deltas(tx.connection, tx.run_id)
