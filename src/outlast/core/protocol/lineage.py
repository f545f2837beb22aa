"""What a sub-agent inherits, and what its parent hears back."""

from datetime import datetime

from pydantic import Field

from outlast.base.records import Record, empty
from outlast.core.context.results import IN_DOUBT
from outlast.core.policy.policy import Policy
from outlast.core.policy.rules import Rule
from outlast.core.policy.taint import Taint
from outlast.core.spending.budget import Budget

from .outcomes import Done, Failed, RunResult, Stuck

MAX_DEPTH = 3
MAX_IN_TREE = 100
AT_ONCE = 16


class Bounds(Record):
    """What has narrowed a run so far. No resume, fork or sub-agent sheds any of it.

    `doubts` are the calls that were interrupted and may have taken effect, and `done` says when
    each of the latest side effects succeeded.
    """

    limits: tuple[Policy, ...] = ()
    denials: dict[str, str] = {}  # noqa: RUF012
    doubts: tuple[str, ...] = ()
    done: dict[str, datetime] = Field(default_factory=dict, exclude_if=lambda done: not done)
    taint: Taint = Taint()
    breach: str | None = None


class Ownership(Record):
    """Of a workspace that has checkpoints.

    Attributes:
        run_id: The run whose record has them. A sub-agent may share its folder.
        named: The folder that the agent gave, which is not the workspace if the run needed one of its own.
        restorable: A function makes the folder, so it can be made again.
        moves: How often a checkpoint has been restored to make it.
        restored, replaced: The trees that were last put in the folder, and that it held before.
    """

    run_id: str
    named: str | None = None
    restorable: bool = False
    moves: int = 0
    restored: str | None = None
    replaced: str | None = None


class Lineage(Record):
    """A sub-agent's place in its tree.

    Attributes:
        agents: The agents above it, the root's first. Their policies of the day bind it.
        budget: The root's, which the whole tree shares during `root_segment`.
        planning: Whether a run above it still waits for a plan to be approved.
        former: The other agents that have had the runs above it. Their hooks and caps bind it too.
    """

    parent_id: str
    root_id: str
    root_segment: int
    agents: tuple[str, ...]
    budget: Budget
    planning: bool
    bounds: Bounds
    remembered: tuple[Rule, ...] = ()
    workspace: str | None = None
    host: str | None = None
    ownership: Ownership | None = Field(default=None, exclude_if=empty)
    former: tuple[str, ...] = Field(default=(), exclude_if=empty)

    @property
    def all_agents(self) -> tuple[str, ...]:
        return (*self.former, *self.agents)


def report(result: RunResult, *, in_doubt: bool) -> str:
    """A sub-agent's ending as its parent's model reads it."""
    outcome = result.outcome
    if result.ok:
        return result.text or ""
    if isinstance(outcome, Done):
        why = outcome.verified.reason if outcome.verified else "It refused."
    elif isinstance(outcome, Failed):
        why = outcome.error.message
    else:
        why = outcome.reason if isinstance(outcome, Stuck) else f"It was stopped: {result.stats.stop_cause}."
    if outcome.seal_breach and outcome.seal_breach not in why:
        why = f"{why} {outcome.seal_breach}"
    doubt = f" One of its calls was interrupted. {IN_DOUBT}" if in_doubt else ""
    return f"The sub-agent did not finish its task. {why}{doubt}\nIts last words: {result.text or '(none)'}"
