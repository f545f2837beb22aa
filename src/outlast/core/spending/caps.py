"""Caps: allowances that runs share by label."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal

from pydantic import Field

from outlast.base.errors import InvalidInput
from outlast.base.records import InputModel

Period = Literal["day", "week", "month"]


class Allowance(InputModel):
    """A cap whose `usd` is a number, as in an agent file."""

    label: str = Field(min_length=1, max_length=200)
    usd: Annotated[float, Field(ge=0, strict=True)]
    period: Period = "month"

    def first_day(self, now: datetime) -> date:
        """Of the period that holds `now`."""
        today = now.astimezone(UTC).date()
        return today - timedelta(
            days={"day": 0, "week": today.weekday(), "month": today.day - 1}[self.period]
        )


@dataclass(frozen=True)
class Cap:
    """One allowance for all runs that share a value of a label.

    Attributes:
        label: The label's key, such as `tenant`. A run that lacks it fails.
        usd: US dollars, or a sync or async function that takes the run's `ToolContext` and returns them.
        period: The calendar day, week or month in UTC. A week begins on Monday.
    """

    label: str
    usd: float | Callable[[Any], Any]
    period: Period = "month"

    def __post_init__(self) -> None:
        self.allowing(0 if callable(self.usd) else self.usd)

    def allowing(self, usd: object) -> Allowance:
        """Raises `InvalidInput` unless `usd` is an amount."""
        fields = {"label": self.label, "usd": usd, "period": self.period}
        return Allowance.parse(fields, f"The cap on {self.label!r}")


def as_caps(given: Any, agent: str) -> tuple[Cap, ...]:
    caps = tuple(given) if isinstance(given, list | tuple) else (given,)
    if not all(isinstance(each, Cap) for each in caps):
        raise InvalidInput(f'Agent "{agent}" needs a list of Caps as its caps.')
    return caps
