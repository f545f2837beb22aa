"""The entries of a run's record. Everything else that is known about a run is worked out from them.

These models are the stored format: a field may be added with a default, and never changed or removed.
"""

from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from .base import Frozen
from .budget import NOTHING, Amount, Budget, Draw
from .messages import Reply
from .outcomes import Conditions, Error, RunResult, StopCause, Summary, Taint, Verdict
from .policy import Policy, Ruling
from .requests import Choice, Request
from .rules import Rule, Subject
from .text import digest
from .todo import TodoStep
from .usage import Usage

Purpose = Literal["turn", "forced_answer", "review", "step_judge"]
SPOKEN: tuple[Purpose, ...] = ("turn", "forced_answer")
CallStatus = Literal["ok", "error", "invalid", "denied", "skipped", "interrupted"]
Halt = Literal["cancelled", "deadline"]


class BaseEntry(Frozen):
    """`seq` counts from 1 within a run. The store fills in these three."""

    seq: int = 0
    at: datetime = datetime.min.replace(tzinfo=UTC)
    turn: int = 0


class _ByPerson(BaseEntry):
    by: str | None = None
    via: str | None = None
    reason: str | None = None


class Started(BaseEntry):
    """A segment opens. `execution` is the Temporal run that began it."""

    kind: Literal["started"] = "started"
    segment: int
    execution: str
    task_queue: str
    agent: str
    model: str | None
    task: str
    budget: Budget
    deadline_at: datetime | None = None
    policy: Policy | None = None
    context: JsonValue = None
    labels: dict[str, str] = Field(default_factory=dict)


class Prepared(BaseEntry):
    """The workspace is ready. `contract` has the hash of each file that the `seals` match."""

    kind: Literal["prepared"] = "prepared"
    workspace: str | None
    seals: tuple[str, ...] = ()
    contract: dict[str, str] = Field(default_factory=dict)


class Asked(BaseEntry):
    """An attempt claims a model call, and reserves what it may cost."""

    kind: Literal["model_call"] = "model_call"
    step: str
    attempt: int
    purpose: Purpose
    model: str
    priced: bool
    window: int | None = None
    draw: Draw | None = None


class _Billed(BaseEntry):
    """`charged` is what counts against the budget: the reservation, when the real figure is unknown."""

    step: str
    purpose: Purpose
    model: str
    cost_usd: float | None
    charged: Amount = NOTHING


class Replied(_Billed, Reply):
    """`first_call` numbers its first call. It is None when the calls must not run."""

    kind: Literal["reply"] = "reply"
    first_call: int | None = None


class Unanswered(_Billed):
    """A model call that gave no whole reply. When it was `cut`, its usage is a lower bound."""

    kind: Literal["no_reply"] = "no_reply"
    error: Error
    cut: bool
    text: str = ""
    usage: Usage = Usage()
    retry_at: datetime | None = None


class Gated(BaseEntry):
    """The ruling on a call. Calls are numbered from 1 within a run."""

    kind: Literal["call"] = "call"
    call: int
    tool: str
    ruling: Ruling
    subjects: tuple[Subject, ...] = ()
    ask_if: bool | None = None
    malformed: bool = False


class Dispatched(BaseEntry):
    """An attempt claims a call and is about to run it."""

    kind: Literal["dispatch"] = "dispatch"
    call: int
    tool: str
    step: str
    attempt: int
    repeatable: bool
    taint: Taint = Taint()


class Returned(BaseEntry):
    """A call's result as the model sees it."""

    kind: Literal["result"] = "result"
    call: int
    tool: str
    status: CallStatus
    text: str
    blocked_send: bool = False

    def digest(self) -> str:
        return digest(self.status, self.text)


class LateResult(BaseEntry):
    """What a tool returned after its run had stopped waiting. The model does not see it."""

    kind: Literal["late_result"] = "late_result"
    call: int
    tool: str
    status: CallStatus
    text: str


class Requested(BaseEntry):
    kind: Literal["request"] = "request"
    request: Request


class Decided(_ByPerson):
    """A request closes. It is `withdrawn` when its run stops first."""

    kind: Literal["decision"] = "decision"
    request_id: str
    call: int
    decision: Choice | Literal["expired", "withdrawn"]
    text: str | None = None
    arguments: dict[str, JsonValue] | None = None
    subjects: tuple[Subject, ...] | None = None
    remember: tuple[Rule, ...] = ()

    def lost_to(self) -> str:
        """What to tell a person whose decision came after this one."""
        if self.decision == "expired":
            return "The request expired before anyone decided it."
        if self.decision == "withdrawn":
            return "The request was withdrawn when its run stopped."
        return f"The request was already decided: {self.decision}{f' by {self.by}' if self.by else ''}."


class Steered(_ByPerson):
    kind: Literal["steer"] = "steer"
    text: str


class Heard(BaseEntry):
    """The steering so far enters the transcript."""

    kind: Literal["heard"] = "heard"


class Paused(_ByPerson):
    kind: Literal["pause"] = "pause"


class Unpaused(_ByPerson):
    kind: Literal["unpause"] = "unpause"


class Stopping(_ByPerson):
    kind: Literal["stop"] = "stop"
    cause: Halt


class Ignored(BaseEntry):
    """A malformed, late or repeated signal."""

    kind: Literal["ignored_signal"] = "ignored_signal"
    signal: str
    payload: str
    reason: str


class Noticed(BaseEntry):
    """A guard fires. The model is told `text`, unless that is `quiet` or stops the run with a `cause`."""

    kind: Literal["notice"] = "notice"
    guard: str
    text: str
    count: int = 0
    cause: StopCause | None = None
    quiet: bool = False


class Listed(BaseEntry):
    kind: Literal["todo"] = "todo"
    steps: tuple[TodoStep, ...]


class Escalated(BaseEntry):
    """A doubtful step. It was `attempted` if the judge was called, and `revise` is its word, if any."""

    kind: Literal["step_escalation"] = "step_escalation"
    step: str
    why: str
    attempted: bool
    revise: bool | None


class Checked(BaseEntry):
    """The checks' word on an answer. `verdict` is None when only its type was checked, and that fits."""

    kind: Literal["check"] = "check"
    verdict: Verdict | None
    results: dict[str, Verdict]
    output: JsonValue = None
    breach: str | None = None
    sent_back: bool = False


class Breached(BaseEntry):
    kind: Literal["seal_breach"] = "seal_breach"
    description: str


class Sensed(BaseEntry):
    kind: Literal["homeostat"] = "homeostat"
    conditions: Conditions


class Ended(BaseEntry):
    kind: Literal["ended"] = "ended"
    segment: int
    result: RunResult
    summary: Summary


Entry = Annotated[
    Started
    | Prepared
    | Asked
    | Replied
    | Unanswered
    | Gated
    | Dispatched
    | Returned
    | LateResult
    | Requested
    | Decided
    | Steered
    | Heard
    | Paused
    | Unpaused
    | Stopping
    | Ignored
    | Noticed
    | Listed
    | Escalated
    | Checked
    | Breached
    | Sensed
    | Ended,
    Field(discriminator="kind"),
]


@cache
def _adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


def read_entry(body: str) -> Entry:
    return _adapter().validate_json(body)
