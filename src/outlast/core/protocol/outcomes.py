"""How a run ended."""

from datetime import datetime, timedelta
from typing import Annotated, Any, Generic, Literal

from pydantic import Field
from typing_extensions import TypeVar

from outlast.base.records import Record, empty
from outlast.base.text import canonical, head_and_tail
from outlast.core.policy.rules import Rule
from outlast.core.policy.taint import Taint
from outlast.core.spending.usage import Usage

State = Literal["working", "waiting", "sleeping", "stalled", "paused", "ended"]
Halt = Literal["cancelled", "deadline"]
StopCause = Literal[
    "completed",
    "refused",
    "max_turns",
    "token_budget",
    "cost_budget",
    "shared_budget",
    "deadline",
    "repeat",
    "monotony",
    "no_output",
    "cancelled",
    "failed",
]
MAX_IN_HISTORY = 128 * 1024

Output = TypeVar("Output", default=Any)


class Verdict(Record):
    passed: bool
    reason: str = ""


class Error(Record):
    kind: str
    message: str


class _Outcome(Record):
    kind: str
    turns: int = 0
    tools_called: int = 0
    usage: Usage = Usage()
    seal_breach: str | None = None


class Done(_Outcome, Generic[Output]):
    """The model stopped by itself. `verified` says whether the work was checked and how that went."""

    kind: Literal["done"] = "done"
    text: str = ""
    output: Output | None = None
    verified: Verdict | None = None
    contract: dict[str, str] = Field(default_factory=dict)


class BudgetExhausted(_Outcome):
    kind: Literal["budget_exhausted"] = "budget_exhausted"
    last_text: str | None = None
    deadline_reached: bool = False


class Stuck(_Outcome):
    kind: Literal["stuck"] = "stuck"
    last_text: str | None = None
    reason: str
    repeated: int


class Cancelled(_Outcome):
    kind: Literal["cancelled"] = "cancelled"
    last_text: str | None = None


class Failed(_Outcome):
    kind: Literal["failed"] = "failed"
    last_text: str | None = None
    error: Error


Outcome = Annotated[Done | BudgetExhausted | Stuck | Cancelled | Failed, Field(discriminator="kind")]


class Conditions(Record):
    """The worker's machine and the inbox at one moment."""

    load: float | None
    free_memory_bytes: int | None
    waiting_requests: int


class Homeostat(Record):
    start: Conditions | None = None
    end: Conditions | None = None
    peak_window_share: float | None = None


class Own(Record):
    """A run's figures without what it copied, if it is a fork. Its spend includes its sub-agents'."""

    turns: int = 0
    tools_called: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0


class Stats(Record):
    """A fork's figures include what it copied. `own` is without that, and is None for any other run."""

    stop_cause: StopCause
    stop_reason: str | None = None
    refusal: str | None = None
    exhausted: bool = False
    malformed_tool_args: int = 0
    blocked_sends: int = 0
    taint: Taint = Taint()
    homeostat: Homeostat | None = None
    cost_usd: float | None = None
    ended_on_failed_call: bool = False
    compactions: int = 0
    context_overflows: int = 0
    boredom_notices: int = 0
    step_escalations_attempted: int = 0
    step_escalations_revised: int = 0
    usage_complete: bool = True
    own: Own | None = Field(default=None, exclude_if=empty)


class RunResult(Record, Generic[Output]):
    """`truncated` marks the copy in Temporal's history when the store has a longer one."""

    run_id: str
    outcome: Annotated[
        Done[Output] | BudgetExhausted | Stuck | Cancelled | Failed, Field(discriminator="kind")
    ]
    remembered: list[Rule] = Field(default_factory=list)
    stats: Stats
    truncated: bool = Field(default=False, exclude_if=lambda truncated: not truncated)

    @property
    def ok(self) -> bool:
        """True only when the run is done with no failed check, breach or refusal."""
        done = self.outcome
        if not isinstance(done, Done) or done.seal_breach or self.stats.stop_cause == "refused":
            return False
        return done.verified is None or done.verified.passed

    @property
    def text(self) -> str | None:
        """The answer, or the last thing that the model said."""
        return self.outcome.text if isinstance(self.outcome, Done) else self.outcome.last_text

    @property
    def output(self) -> Output | None:
        """The answer as the agent's `output` type, if the run is done and has one."""
        return self.outcome.output if isinstance(self.outcome, Done) else None

    def for_history(self) -> "RunResult":
        """This result, cut to fit in a Temporal payload."""
        cut: dict[str, Any] = {}
        for name, value in self.outcome:
            if isinstance(value, str) and len(value.encode()) > MAX_IN_HISTORY:
                cut[name] = head_and_tail(value, MAX_IN_HISTORY)
            elif name in ("output", "contract") and value and len(canonical(value).encode()) > MAX_IN_HISTORY:
                cut[name] = None if name == "output" else {}
        if not cut:
            return self
        return self.replace(outcome=self.outcome.replace(**cut), truncated=True)

    @classmethod
    def unstarted(cls, run_id: str, error: Error) -> "RunResult":
        """The result of a workflow that failed without touching the store."""
        return cls(run_id=run_id, outcome=Failed(error=error), stats=Stats(stop_cause="failed", cost_usd=0))


class Summary(Record):
    """An ended run in brief. `waited` is the time in which a request was open."""

    run_id: str
    agent: str
    model: str | None
    outcome: str
    stop_cause: StopCause
    ok: bool
    turns: int
    tools_called: int
    tokens: int
    usage: Usage
    usage_complete: bool
    cost_usd: float | None
    started_at: datetime
    ended_at: datetime
    duration_seconds: float
    waited_seconds: float
    forked_from: str | None = Field(default=None, exclude_if=empty)
    own: Own | None = Field(default=None, exclude_if=empty)

    @property
    def duration(self) -> timedelta:
        return timedelta(seconds=self.duration_seconds)

    @property
    def waited(self) -> timedelta:
        return timedelta(seconds=self.waited_seconds)
