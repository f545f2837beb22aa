"""Claiming a model call: choosing the model, giving the reply its room, and reserving what it may cost."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import NamedTuple, Self

from pydantic import JsonValue

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Fatal, Outage, Retry, StepError
from outlast.activities.runtime.resolving import resolve
from outlast.activities.runtime.run import RunContext
from outlast.agent import Agent
from outlast.core.log import entries as e
from outlast.core.log.ending import lost
from outlast.core.log.retries import model_in_turn
from outlast.core.log.state import RunState
from outlast.core.protocol.lineage import AT_ONCE
from outlast.core.protocol.outcomes import Error
from outlast.core.spending.budget import LONG_ENDING, NOTHING, Budget, CapReached, Quote, Reservation, draw
from outlast.core.spending.caps import Allowance
from outlast.core.spending.reply_limit import USUAL_REPLY, reply_limit
from outlast.core.spending.usage import Prices
from outlast.models import ModelSettings
from outlast.models.pacer import Ticket
from outlast.models.protocol import Model
from outlast.store.journal import Transaction
from outlast.store.tree import Share

from .call import ModelCall, ModelRequest
from .caps import allowances
from .recording import record_setup

_LARGEST_PROMPT = 10**8
_NO_SETTINGS = ModelSettings()


class ModelCard(NamedTuple):
    """What a model says of itself. It may be users' code, so it is asked outside any transaction.

    `prices` hold for a prompt of up to `priced_to` tokens. Past that, the reservation goes by `top_prices`.
    """

    model: Model
    name: str
    window: int | None
    longest_reply: int | None
    priced_to: int
    prices: Prices | None
    top_prices: Prices | None
    settings: ModelSettings

    @classmethod
    def of(cls, model: Model, tokens: int) -> Self:
        longest = getattr(model, "max_output_tokens", None)
        prices = model.prices(tokens), model.prices(_LARGEST_PROMPT)
        settings = getattr(model, "settings", None)
        settings = settings if isinstance(settings, ModelSettings) else _NO_SETTINGS
        return cls(model, model.name, model.context_window, longest, tokens, *prices, settings)


@dataclass(frozen=True, slots=True)
class Models:
    """An agent's model and its fallbacks, as one attempt uses them.

    `agent` has the results of its functions for `context`. With no such results there are no `cards`, and
    `caps` says why.
    """

    attempt: Attempt
    agent: Agent
    context: JsonValue
    cards: list[ModelCard]
    ticket: Ticket
    caps: list[Allowance] | StepError

    @classmethod
    async def of(cls, attempt: Attempt) -> Self:
        """Under a rate limit, this waits for the call's turn.

        Nothing is claimed or reserved yet, so a crash or a cancel in the queue costs nothing.
        """
        agent, context, tokens, failures = await attempt.peek(
            lambda state: (
                attempt.worker.agents[state.agent],
                state.next_context,
                state.transcript.tokens(0),
                state.segment.failures,
            )
        )
        pacer, ticket = attempt.worker.pacer, Ticket()
        try:
            agent = await _resolve(attempt, agent, context) if agent.functions else agent
        except Outage as outage:
            return cls(attempt, agent, context, [], ticket, outage)
        if pacer.paces(model := agent.models[model_in_turn(failures, len(agent.models))]):
            turn = asyncio.ensure_future(pacer.admit(model, ticket))
            await attempt.inflight.wait(turn, None)
            turn.cancel()
        cards = [ModelCard.of(model, tokens + USUAL_REPLY) for model in agent.models]
        return cls(attempt, agent, context, cards, ticket, await allowances(attempt))

    def obstacle(self, state: RunState) -> StepError | None:
        """Why these are not the models for the run as it is now."""
        if self.attempt.worker.agents[state.agent].functions and state.context != self.context:
            changed = Error(kind="superseded", message="A message has changed the run's context.")
            return Retry(changed, timedelta(milliseconds=10), benign=True)
        return self.caps if isinstance(self.caps, StepError) and not self.cards else None

    def run_context(self, state: RunState) -> RunContext:
        return replace(self.attempt.run_context(state), agent=self.agent)

    def card(self, state: RunState) -> ModelCard:
        """Of the model whose turn it is."""
        return self.cards[model_in_turn(state.segment.failures, len(self.cards))]

    def window(self, state: RunState) -> int | None:
        card = self.card(state)
        return min(
            filter(None, (self.agent.context_window or card.window, state.windows.get(card.name))),
            default=None,
        )

    def release_lost(self, tx: Transaction, step: str) -> None:
        """Take the step's calls over from an attempt that claimed them and has not reported."""
        for holder in [*tx.state.segment.claims.values()]:
            if f"{holder.step}.".startswith(f"{step}."):
                self.attempt.outrank(holder.attempt)
                tx.append(lost(holder))
                tx.drop_deltas()

    def claim(self, tx: Transaction, step: str, request: ModelRequest) -> ModelCall | CapReached | StepError:
        if isinstance(caps := self.obstacle(tx.state) or self.caps, StepError):
            return caps
        if missing := [cap.label for cap in caps if not tx.state.segment.started.labels.get(cap.label)]:
            message = f'The run has no label "{missing[0]}", which a cap counts by. Start it with that label.'
            return Fatal(Error(kind="invalid_input", message=message))
        state, card, window = tx.state, self.card(tx.state), self.window(tx.state)
        chosen, cut_at = (
            self.agent.model_settings.max_output_tokens,
            state.segment.cut_at.get(request.purpose),
        )
        limit = chosen or reply_limit(card.longest_reply, window, request.prompt_tokens, cut_at)
        prices, reserved = card.prices if request.prompt_tokens <= card.priced_to else card.top_prices, None
        if prices is None and (caps or state.segment.started.budget.usd or state.tree_budget.usd):
            return Fatal(no_price(self.agent, card.name))
        if caps or state.segment.started.budget.caps_spend or state.tree_budget.caps_spend:
            wanted = limit or card.longest_reply or USUAL_REPLY
            usual = LONG_ENDING if request.purpose == "forced_answer" else USUAL_REPLY
            quote = Quote(
                prompt_tokens=request.prompt_tokens,
                output_tokens=wanted,
                needed_tokens=wanted if chosen or cut_at is not None else usual,
                prices=prices,
                growth=request.growth,
                runs=AT_ONCE if state.lineage else 1,
                last=request.purpose != "turn",
            )
            if not isinstance(reserved := _reserve(tx, quote, request.purpose, caps), Reservation):
                return reserved or self._wait(tx)
            limit = reserved.max_output_tokens
        run = self.run_context(state)
        claim = e.ModelCalled(
            step=step,
            attempt=self.attempt.number,
            purpose=request.purpose,
            model=card.name,
            priced=prices is not None,
            prompt_tokens=request.prompt_tokens,
            window=window if request.purpose in e.SPOKEN else None,
            draw=reserved,
            version=self.attempt.worker.agents.versions[state.agent],
            setup=record_setup(tx, request.prompt, card.settings, run.redactor),
            max_output_tokens=limit,
            squeeze=request.squeeze,
        )
        request = replace(request, prompt=replace(request.prompt, max_output_tokens=limit))
        return ModelCall(self.attempt, run, card.model, request, tx.append(claim), self.ticket)

    def _wait(self, tx: Transaction) -> Retry:
        """Try again soon, and less often as the wait goes on, since very many runs may share a cap."""
        waiting = Error(kind="budget_busy", message="Other runs have reserved what is left of the budget.")
        seconds = (0.2 + tx.now.microsecond / 2e6) * min(max(1, self.attempt.number / 4), 8)
        return Retry(waiting, timedelta(seconds=seconds), benign=True)


async def _resolve(attempt: Attempt, agent: Agent, context: JsonValue) -> Agent:
    run = replace(await attempt.peek(attempt.run_context), agent=agent, context=context)
    task = asyncio.ensure_future(resolve(run, for_model=True))
    if not await attempt.inflight.wait(task, None):
        task.cancel()
        raise Outage(Error(kind="stopped", message="The run was stopped."), passing=True)
    return task.result()


def _reserve(
    tx: Transaction, quote: Quote, purpose: e.Purpose, caps: list[Allowance]
) -> Reservation | CapReached | None:
    """None means that the call must wait for other runs."""
    if not caps:
        return _reserve_in_tree(tx, quote, purpose)
    # A cap holds nothing back for an ending. Runs that wait for days would keep it from the others.
    accounts = [
        (Budget().replace(usd=cap.usd), tx.used_under(cap.label, cap.first_day(tx.now))) for cap in caps
    ]
    allowed = _draw_shared(replace(quote, last=True, runs=AT_ONCE), accounts)
    if not isinstance(allowed, Reservation):
        return "shared_budget" if allowed else None
    drawn = _reserve_in_tree(tx, replace(quote, output_tokens=allowed.max_output_tokens), purpose)
    return drawn.replace(capped=True) if isinstance(drawn, Reservation) else drawn


def _reserve_in_tree(tx: Transaction, quote: Quote, purpose: e.Purpose) -> Reservation | CapReached | None:
    state = tx.state
    used = state.spend.charged + (NOTHING if purpose in e.SPOKEN else state.segment.held)
    accounts = [(state.segment.started.budget, Share(used))]
    if (tree := tx.tree) and state.tree_budget.caps_spend:
        others = tree.others(tx.run_id, state.root_segment)
        accounts.append((state.tree_budget, Share(used + others.settled, others.flying)))
    return _draw_shared(quote, accounts)


def _draw_shared(quote: Quote, accounts: list[tuple[Budget, Share]]) -> Reservation | CapReached | None:
    alone = draw(quote, *((budget, used.settled) for budget, used in accounts))
    shared = draw(quote, *((budget, used.settled + used.flying) for budget, used in accounts))
    if not isinstance(alone, Reservation):
        return alone
    if isinstance(shared, Reservation) and shared.max_output_tokens >= min(
        alone.max_output_tokens, quote.needed_tokens
    ):
        return shared
    # Calls in flight give back most of what they reserve, so this one waits instead of going short.
    return None


def no_price(agent: Agent, model: str) -> Error:
    message = f'Agent "{agent.name}" has a usd budget or cap, but "{model}" has no known price.'
    return Error(kind="invalid_input", message=f"{message} Give it prices, or use a token budget.")
