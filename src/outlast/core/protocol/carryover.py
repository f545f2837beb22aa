"""What one workflow passes to another: to its parent, or to its own next execution.

Waiting runs replay these: a field may be added with a default, and never changed or removed.
"""

from outlast.base.records import Record

from .requests import Pending
from .steps import BeginResult, Stall


class Report(Record):
    """A sub-agent's signal to its parent. The last has its first Temporal run as `ended`."""

    run_id: str
    pending: tuple[Pending, ...] = ()
    why: str | None = None
    ended: str | None = None


class Child(Record):
    """A sub-agent that has started, and whose ending its parent has yet to take."""

    report: Report
    execution: str
    ended: bool = False

    @property
    def run_id(self) -> str:
        return self.report.run_id


class Attention(Record):
    """Whether the model has anything to read while calls wait.

    Attributes:
        unheard: A message has come.
        arrived: A deferred call has its result.
        idle: Its last turn was an answer.
    """

    unheard: bool = False
    arrived: bool = False
    idle: bool = False


class Carryover(Record):
    """All that the workflow carries over a rollover. The rest is in the store.

    `spare_events` are for what an execution does as it starts, which must not bring on the next rollover.
    """

    begun: BeginResult
    steps: int = 0
    paused: bool = False
    stall: Stall | None = None
    children: tuple[Child, ...] = ()
    spare_events: int = 0
    attention: Attention = Attention()
