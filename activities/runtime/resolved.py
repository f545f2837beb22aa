"""What agents' functions last returned, for the runs that this worker has served most recently."""

from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from outlast.agent import Agent
from outlast.base.redaction import Redactor

MOST_KEPT = 1024


@dataclass(frozen=True, slots=True)
class Resolved:
    """`agent` is made from the `results` of the functions, and serves the calls of turns up to `turn`.

    `redactor` is the worker's, and hides that agent's keys too.
    """

    agent: Agent
    results: dict[str, Any]
    redactor: Redactor
    turn: int
    at: float


class ResolvedAgents(OrderedDict[str, Resolved]):
    """By run, agent and context."""

    def keep(self, key: str, resolved: Resolved) -> None:
        self[key] = resolved
        self.move_to_end(key)
        if len(self) > MOST_KEPT:
            self.popitem(last=False)
