"""What a run has spent."""

from dataclasses import dataclass, field

from outlast.core.spending.budget import NOTHING, Amount
from outlast.core.spending.usage import Cost, Usage, add_costs

from .entries import Joined, ModelFailed, Replied


@dataclass(slots=True)
class Spend:
    """`usage` and `cost_usd` cover the whole record, with the sub-agents that have been joined.

    Attributes:
        own_usd: That cost, less what a fork copied from its source.
        segment_usd: What the current segment's own model calls cost, without sub-agents.
        charged: What counts against the current segment's budget.
    """

    usage: Usage = field(default_factory=Usage)
    cost_usd: float | None = 0.0
    own_usd: float | None = 0.0
    segment_usd: float | None = 0.0
    complete: bool = True
    charged: Amount = NOTHING
    _joined: dict[str, Joined] = field(default_factory=dict)

    def bill(self, entry: Replied | ModelFailed) -> None:
        whole = not entry.cut if isinstance(entry, ModelFailed) else entry.usage is not None
        self.segment_usd = add_costs(self.segment_usd, entry.cost_usd)
        self.add(entry.usage or Usage(), entry.cost_usd, entry.charged, complete=whole)

    def has_joined(self, child: Joined) -> bool:
        return child.run_id in self._joined and self._joined[child.run_id].head == child.head

    def taken_from(self, run_id: str) -> Cost:
        """How much of a sub-agent's spend is counted here."""
        return self._joined[run_id].total if run_id in self._joined else Cost()

    def join(self, child: Joined) -> None:
        """Add what a sub-agent has spent since it last stopped. It has charged the budget itself."""
        added = child.total - self.taken_from(child.run_id)
        self._joined[child.run_id] = child
        self.add(added.usage, added.cost_usd, NOTHING, complete=child.usage_complete)

    def add(self, usage: Usage, cost_usd: float | None, charged: Amount, *, complete: bool) -> None:
        self.usage += usage
        self.cost_usd = add_costs(self.cost_usd, cost_usd)
        self.own_usd = add_costs(self.own_usd, cost_usd)
        self.complete &= complete
        self.charged += charged
