"""What a run has spent."""

from dataclasses import dataclass, field

from .budget import NOTHING, Amount
from .entries import Replied, Unanswered
from .usage import Usage


@dataclass(slots=True)
class Spend:
    """`charged` counts against the current segment's budget. The rest covers the whole run.

    `own_cost_usd` leaves out what other runs paid for: sub-agents, and the source of a fork.
    """

    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    own_cost_usd: float | None = 0.0
    complete: bool = True
    charged: Amount = NOTHING

    def bill(self, entry: Replied | Unanswered) -> None:
        whole = not entry.cut if isinstance(entry, Unanswered) else entry.usage is not None
        self.own_cost_usd = _sum(self.own_cost_usd, entry.cost_usd)
        self.add(entry.usage or Usage(), entry.cost_usd, entry.charged, complete=whole)

    def add(self, usage: Usage, cost_usd: float | None, charged: Amount, *, complete: bool) -> None:
        self.usage += usage
        self.cost_usd = _sum(self.cost_usd, cost_usd)
        self.complete &= complete
        self.charged += charged


def _sum(cost: float | None, more: float | None) -> float | None:
    return None if cost is None or more is None else cost + more
