"""What the workflow and its activities say to each other. All of it enters history, so it stays small.

Waiting runs replay these: a field may be added with a default, and never changed or removed.
"""

from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar

from outlast.base.records import Record
from outlast.core.spending.usage import Usage

from .outcomes import Error, Halt, RunResult, State, StopCause
from .requests import Pending
from .signals import Ack

WORKFLOW = "AgentRun"
# Outlast's own input key and signals.
CHILD_OF = "$call"
REQUESTS_BELOW = "$requests"
LATE_RESULT = "$late"
MAX_PAYLOAD = 1_500_000
ROLLOVER_EVENTS = 1000


def to_payload(message: Record) -> dict[str, Any]:
    """Plain JSON, which any data converter can carry."""
    return message.model_dump(mode="json", exclude_defaults=not isinstance(message, FinishResult))


def queue_of(task_queue: str, host: str) -> str:
    """The task queue that only one machine's workers serve."""
    return f"{task_queue}@{host}"


def mark_of(identifier: str) -> str:
    """Enough of a random id to tell it from another."""
    return identifier[-6:]


class Totals(Record):
    turns: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0


class Status(Totals):
    """The answer to the `status` query."""

    state: State
    pending: list[Pending]


class PendingCall(Record):
    """A call that has yet to finish. `tries` counts its steps so far."""

    call: int
    tool: str
    lane: Literal["alone", "together", "quick", "agent"] = "alone"
    request: Pending | None = None
    tries: int = 0
    wake_at: datetime | None = None


class BeginResult(Record):
    """Segment 0 means that the run was refused, and nothing was written.

    Attributes:
        host: The machine whose workers must take the steps that use the workspace.
        in_tree: It is a sub-agent.
        over: The segment has ended already, and the workflow has only its result to give.
        calls: Those left to finish.
    """

    segment: int = 0
    store: str = ""
    rollover_events: int = ROLLOVER_EVENTS
    deadline_at: datetime | None = None
    prepare: bool = False
    host: str | None = None
    in_tree: bool = False
    over: bool = False
    calls: tuple[PendingCall, ...] = ()
    tally: Totals = Totals()
    error: Error | None = None


class TurnResult(Record):
    """The calls to run, or work to check, or the reason to end. With none, the loop goes round again."""

    calls: tuple[PendingCall, ...] = ()
    check: bool = False
    cause: StopCause | None = None
    error: Error | None = None
    tally: Totals | None = None
    host: str | None = None


class CallResult(Record):
    """The call has its result, unless it needs a person, another step or a sub-agent first."""

    request: Pending | None = None
    retry_in: float | None = None
    child: str | None = None


class Signal(Record):
    """A signal as it came, unread. `payload` is JSON text, or None when it could not be carried.

    The workflow's own timers post `tick` and `deadline`.
    """

    name: str
    payload: str | None = "null"
    known: bool = True


class SignalResult(Record):
    """What a signal changed. `closed` has each request that it closed, and whether its call is to run."""

    ack: Ack
    closed: dict[str, bool] = {}  # noqa: RUF012
    paused: bool = False
    stop: Halt | None = None
    busy: bool = False
    wake: bool = False
    reopen: bool = False


class SignalResults(Record):
    notes: tuple[SignalResult, ...]


class FinishResult(Record):
    """No result means that steering arrived, and the run goes on. `reopen` is for a message left unheard."""

    result: RunResult | None = None
    reopen: bool = False


R = TypeVar("R", bound=Record)


class Step(Record, Generic[R]):
    """The input of an activity.

    `mark` differs from the activity's own in a workflow that was reset, and `store` from the
    worker's own when the run's record is in another store.
    """

    activity: ClassVar[str]
    returns: ClassVar[type[Any]]
    uses_workspace: ClassVar[bool] = False
    segment: int = 0
    mark: str = ""
    store: str = ""

    @property
    def label(self) -> str | None:
        """What the Temporal UI shows beside the activity's name."""
        return None


class Begin(Step[BeginResult]):
    activity = "outlast.begin"
    returns = BeginResult
    execution: str
    payload: str | None
    parent: str | None = None
    call: int = 0


class Prepare(Step[TurnResult]):
    activity = "outlast.prepare"
    returns = TurnResult
    uses_workspace = True


class CallModel(Step[TurnResult]):
    """`forced` is the reason for a last answer without tools."""

    activity = "outlast.model"
    returns = TurnResult
    uses_workspace = True
    n: int
    forced: StopCause | None = None

    @property
    def label(self) -> str | None:
        return f"forced answer ({self.forced})" if self.forced else None


class CheckWork(Step[TurnResult]):
    activity = "outlast.check"
    returns = TurnResult
    uses_workspace = True
    n: int


class RunCall(Step[CallResult]):
    activity = "outlast.tool"
    returns = CallResult
    uses_workspace = True
    call: int
    tries: int = 0


class JoinChild(Step[Totals]):
    activity = "outlast.join"
    returns = Totals
    call: int
    child: str


class RecordSignals(Step[SignalResults]):
    """Signals are numbered from `n`. `now` is the workflow's time, by which requests expire.

    `awaited` is a request that the workflow waits for, which the store must know.
    """

    activity = "outlast.note"
    returns = SignalResults
    n: int
    now: datetime
    signals: tuple[Signal, ...]
    awaited: str | None = None


class Finish(Step[FinishResult]):
    activity = "outlast.finish"
    returns = FinishResult
    cause: StopCause
    error: Error | None = None


class Carryover(Record):
    """All that the workflow carries over a rollover. The rest is in the store."""

    begun: BeginResult
    steps: int = 0
    paused: bool = False
