"""What a run has spent."""

from dataclasses import dataclass, field

from outlast.core.spending.budget import NOTHING, Amount
from outlast.core.spending.usage import Usage

from .entries import Joined, ModelFailed, Replied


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
    _joined: dict[str, Joined] = field(default_factory=dict)

    def bill(self, entry: Replied | ModelFailed) -> None:
        whole = not entry.cut if isinstance(entry, ModelFailed) else entry.usage is not None
        self.own_cost_usd = _sum(self.own_cost_usd, entry.cost_usd)
        self.add(entry.usage or Usage(), entry.cost_usd, entry.charged, complete=whole)

    def has_joined(self, child: Joined) -> bool:
        return child.run_id in self._joined and self._joined[child.run_id].head == child.head

    def join(self, child: Joined) -> None:
        """Add what a sub-agent has spent since it last stopped. It has charged the budget itself."""
        before, self._joined[child.run_id] = self._joined.get(child.run_id), child
        usage = Usage(
            **{name: count - (getattr(before.usage, name) if before else 0) for name, count in child.usage}
        )
        cost_usd = _sum(child.cost_usd, -(before.cost_usd or 0) if before else 0)
        self.add(usage, cost_usd, NOTHING, complete=child.usage_complete)

    def add(self, usage: Usage, cost_usd: float | None, charged: Amount, *, complete: bool) -> None:
        self.usage += usage
        self.cost_usd = _sum(self.cost_usd, cost_usd)
        self.complete &= complete
        self.charged += charged


def _sum(cost: float | None, more: float | None) -> float | None:
    return None if cost is None or more is None else cost + more
