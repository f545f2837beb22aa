"""What a run has spent."""

from dataclasses import dataclass, field

from .budget import NOTHING, Amount
from .entries import Replied, Unanswered
from .usage import Usage


@dataclass(slots=True)
class Spend:
    """`charged` counts against the current segment's budget. The rest covers the whole run."""

    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    complete: bool = True
    charged: Amount = NOTHING

    def bill(self, entry: Replied | Unanswered) -> None:
        whole = not entry.cut if isinstance(entry, Unanswered) else entry.usage is not None
        self.add(entry.usage or Usage(), entry.cost_usd, entry.charged, complete=whole)

    def add(self, usage: Usage, cost_usd: float | None, charged: Amount, *, complete: bool) -> None:
        self.usage += usage
        self.cost_usd = None if self.cost_usd is None or cost_usd is None else self.cost_usd + cost_usd
        self.complete &= complete
        self.charged += charged
