"""Budgets, and how much of one a model call may draw."""

import math
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator

from outlast.base.records import Duration, InputModel, Record, bounded_duration, empty

from .reply_limit import USUAL_REPLY
from .usage import Prices

DEFAULT_TURNS = 50
# Output tokens that are held back for the forced answer, where the budget is large enough.
SHORT_ENDING, LONG_ENDING = 1024, 16_384

CapReached = Literal["token_budget", "cost_budget", "shared_budget"]


def _read_deadline(value: object, validate: ValidatorFunctionWrapHandler) -> object:
    dated = isinstance(value, datetime) or (isinstance(value, str) and value[4:5] == "-")
    if not dated:
        return bounded_duration(value)
    try:
        return validate(value)
    except ValidationError:
        raise ValueError("a time needs a date and a zone, as in 2030-01-31T17:00:00Z") from None


Deadline = Annotated[Duration | AwareDatetime, WrapValidator(_read_deadline)]


class Budget(InputModel):
    """Caps on a run. With none set, it has 50 turns. `deadline` is a duration or a time with a zone."""

    turns: int | None = Field(default=None, gt=0, lt=2**53, strict=True)
    tokens: int | None = Field(default=None, gt=0, lt=2**53, strict=True)
    usd: float | None = Field(default=None, gt=0, strict=True)
    deadline: Deadline | None = None

    def overridden_by(self, other: "Budget | None") -> "Budget":
        return self.replace(**other.model_dump(exclude_none=True)) if other else self

    def with_asked(self, asked: "Budget") -> "Budget":
        """What holds for an agent with this budget when its caller asks for that one.

        A deadline limits no spending, so a caller's does not take the place of the default.
        """
        by_default = self == Budget() and not asked.caps_spend
        return (Budget(turns=DEFAULT_TURNS) if by_default else self).overridden_by(asked)

    def carried_over(self) -> "Budget":
        """A caller's caps hold for the next segment too, but not a time that was set for the last."""
        return self.replace(deadline=None) if isinstance(self.deadline, datetime) else self

    def deadline_from(self, start: datetime) -> datetime | None:
        if self.deadline is None or isinstance(self.deadline, datetime):
            return self.deadline
        return start + self.deadline

    @property
    def caps_spend(self) -> bool:
        return self.tokens is not None or self.usd is not None


class Amount(Record):
    """A quantity of both things that a budget meters."""

    tokens: int = 0
    usd: float = 0.0

    def __add__(self, other: "Amount") -> "Amount":
        return Amount(tokens=self.tokens + other.tokens, usd=self.usd + other.usd)

    def __sub__(self, other: "Amount") -> "Amount":
        return Amount(tokens=self.tokens - other.tokens, usd=self.usd - other.usd)


NOTHING = Amount()


class Reservation(Record):
    """What one call reserves.

    `held` is kept back so that the run can still give a last answer, and `echo` is the most that
    this call's reply can add to that answer's prompt. A `capped` call is reserved in the ledger too.
    """

    max_output_tokens: int
    reserved: Amount
    held: Amount = NOTHING
    echo: Amount = NOTHING
    capped: bool = Field(default=False, exclude_if=empty)


@dataclass(frozen=True, slots=True, kw_only=True)
class Quote:
    """A call that is about to be made.

    Attributes:
        output_tokens: The longest reply that it could use.
        needed_tokens: How much of that it gets even if that takes all that is left of the budget.
        growth: How much longer the prompt after it may be.
        runs: How many runs may be drawing on the budget at once.
    """

    prompt_tokens: int
    output_tokens: int
    prices: Prices | None
    needed_tokens: int = USUAL_REPLY
    growth: int = 0
    runs: int = 1
    last: bool = False

    def worst(self, prompt_tokens: int, output_tokens: int) -> Amount:
        prices = self.prices or Prices(input=0, output=0)
        usd = prompt_tokens * max(prices.input, prices.cache_write or 0) + output_tokens * prices.output
        return Amount(tokens=prompt_tokens + output_tokens, usd=usd / 1e6)


def draw(quote: Quote, *accounts: tuple[Budget, Amount]) -> Reservation | CapReached:
    """The longest reply that every `(budget, used)` can spare, or which cap stands in the way.

    A call that breaks off keeps its reservation, so past what it needs it gets only a share of the rest.
    """
    meters: list[tuple[CapReached, str, float, float]] = []
    for budget, used in accounts:
        if budget.tokens is not None:
            meters.append(("token_budget", "tokens", budget.tokens, used.tokens))
        if budget.usd is not None:
            meters.append(("cost_budget", "usd", budget.usd, used.usd))

    def price(unit: str, prompt_tokens: int, output_tokens: int) -> float:
        return float(getattr(quote.worst(prompt_tokens, output_tokens), unit))

    def buys(amount: float, each: float) -> float:
        return amount / each if each else math.copysign(math.inf, amount)

    # A small budget gives its ending a tenth, so that most of it goes to the work.
    tenth = min((buys(cap / 10, price(unit, 0, 1)) for _, unit, cap, _ in meters), default=math.inf)
    short = min(SHORT_ENDING, tenth)
    ending = max(1, int(max(short, min(LONG_ENDING, tenth / quote.runs))))
    output = quote.output_tokens
    for cause, unit, cap, spent in meters:
        left, each = cap - spent - price(unit, quote.prompt_tokens, 0), price(unit, 0, 1)
        if not quote.last:
            # This call's reply is paid for twice: as output now, and as part of the ending's prompt.
            left -= price(unit, quote.prompt_tokens + quote.growth, ending)
            each += price(unit, 1, 0)
        if (affordable := buys(left, each)) < min(output, max(1, short // 4)):
            return cause
        output = int(min(output, affordable, max(quote.needed_tokens, affordable / max(4, quote.runs))))
    drawn = Reservation(max_output_tokens=output, reserved=quote.worst(quote.prompt_tokens, output))
    kept = {"held": quote.worst(quote.prompt_tokens + quote.growth, ending), "echo": quote.worst(output, 0)}
    return drawn if quote.last else drawn.replace(**kept)
