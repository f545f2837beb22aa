"""Tokens and what they cost."""

from pydantic import Field

from outlast.base.records import InputModel, Record


class Usage(Record):
    """Token counts. `input_tokens` includes the cached ones."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cache_read_tokens=self.cache_read_tokens + other.cache_read_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(**{name: count - getattr(other, name) for name, count in self})


class Cost(Record):
    """Tokens and their price, which is None once any of them has none."""

    usage: Usage = Usage()
    cost_usd: float | None = 0.0

    def __sub__(self, earlier: "Cost") -> "Cost":
        """What a running total has gained."""
        gained = add_costs(self.cost_usd, -(earlier.cost_usd or 0))
        return Cost(usage=self.usage - earlier.usage, cost_usd=gained)


def add_costs(cost: float | None, more: float | None) -> float | None:
    return None if cost is None or more is None else cost + more


class Prices(InputModel):
    """US dollars for a million tokens. Cached tokens cost as much as other input unless priced here."""

    input: float = Field(ge=0)
    output: float = Field(ge=0)
    cache_read: float | None = Field(default=None, ge=0)
    cache_write: float | None = Field(default=None, ge=0)

    def cost(self, usage: Usage) -> float:
        fresh = max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens)
        return (
            fresh * self.input
            + usage.cache_read_tokens * (self.input if self.cache_read is None else self.cache_read)
            + usage.cache_write_tokens * (self.input if self.cache_write is None else self.cache_write)
            + usage.output_tokens * self.output
        ) / 1e6
