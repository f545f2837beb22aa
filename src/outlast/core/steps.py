"""What the workflow and its activities say to each other. All of it enters history, so it stays small.

Waiting runs replay these: a field may be added with a default, and never changed or removed.
"""

from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar

from .base import Frozen
from .entries import Halt
from .outcomes import Error, RunResult, StopCause
from .requests import Ack, Pending
from .state import RunState, State
from .usage import Usage

WORKFLOW = "AgentRun"
SIGNALS = ("decide", "cancel", "pause", "unpause", "steer", "wake")
# Outlast's own input key and signals.
CHILD_OF = "$call"
REQUESTS_BELOW = "$requests"
LATE_RESULT = "$late"
MAX_PAYLOAD = 1_500_000
ROLLOVER_EVENTS = 1000


def to_payload(message: Frozen) -> dict[str, Any]:
    """Plain JSON, which any data converter can carry."""
    return message.model_dump(mode="json", exclude_defaults=not isinstance(message, Finished))


def queue_of(task_queue: str, host: str) -> str:
    """The task queue that only one machine's workers serve."""
    return f"{task_queue}@{host}"


def mark_of(identifier: str) -> str:
    """Enough of a random id to tell it from another."""
    return identifier[-6:]


class Tally(Frozen):
    turns: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0

    @classmethod
    def of(cls, state: RunState) -> "Tally":
        return cls(turns=state.turns, usage=state.spend.usage, cost_usd=state.spend.cost_usd)


class Status(Tally):
    """The answer to the `status` query."""

    state: State
    pending: list[Pending]


class Planned(Frozen):
    """A call that has yet to finish. `tries` counts its steps so far."""

    call: int
    tool: str
    lane: Literal["alone", "together", "quick", "agent"] = "alone"
    request: Pending | None = None
    tries: int = 0
    wake_at: datetime | None = None


class Begun(Frozen):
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
    calls: tuple[Planned, ...] = ()
    tally: Tally = Tally()
    error: Error | None = None


class Turned(Frozen):
    """The calls to run, or work to check, or the reason to end. With none, the loop goes round again."""

    calls: tuple[Planned, ...] = ()
    check: bool = False
    cause: StopCause | None = None
    error: Error | None = None
    tally: Tally | None = None
    host: str | None = None


class Ran(Frozen):
    """The call has its result, unless it needs a person, another step or a sub-agent first."""

    request: Pending | None = None
    retry_in: float | None = None
    child: str | None = None


class Signal(Frozen):
    """A signal as it came, unread. `payload` is JSON text, or None when it could not be carried.

    The workflow's own timers post `tick` and `deadline`.
    """

    name: str
    payload: str | None = "null"
    known: bool = True


class Noted(Frozen):
    """What a signal changed. `closed` has each request that it closed, and whether its call is to run."""

    ack: Ack
    closed: dict[str, bool] = {}  # noqa: RUF012
    paused: bool = False
    stop: Halt | None = None
    busy: bool = False
    wake: bool = False
    reopen: bool = False


class Notes(Frozen):
    notes: tuple[Noted, ...]


class Finished(Frozen):
    """No result means that steering arrived, and the run goes on. `reopen` is for a message left unheard."""

    result: RunResult | None = None
    reopen: bool = False


R = TypeVar("R", bound=Frozen)


class Step(Frozen, Generic[R]):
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


class Begin(Step[Begun]):
    activity = "outlast.begin"
    returns = Begun
    execution: str
    payload: str | None
    parent: str | None = None
    call: int = 0


class Prepare(Step[Turned]):
    activity = "outlast.prepare"
    returns = Turned
    uses_workspace = True


class CallModel(Step[Turned]):
    """`forced` is the reason for a last answer without tools."""

    activity = "outlast.model"
    returns = Turned
    uses_workspace = True
    n: int
    forced: StopCause | None = None

    @property
    def label(self) -> str | None:
        return f"forced answer ({self.forced})" if self.forced else None


class CheckWork(Step[Turned]):
    activity = "outlast.check"
    returns = Turned
    uses_workspace = True
    n: int


class RunCall(Step[Ran]):
    activity = "outlast.tool"
    returns = Ran
    uses_workspace = True
    call: int
    tries: int = 0


class JoinChild(Step[Tally]):
    activity = "outlast.join"
    returns = Tally
    call: int
    child: str


class Note(Step[Notes]):
    """Signals are numbered from `n`. `now` is the workflow's time, by which requests expire.

    `awaited` is a request that the workflow waits for, which the store must know.
    """

    activity = "outlast.note"
    returns = Notes
    n: int
    now: datetime
    signals: tuple[Signal, ...]
    awaited: str | None = None


class Finish(Step[Finished]):
    activity = "outlast.finish"
    returns = Finished
    cause: StopCause
    error: Error | None = None


class Progress(Frozen):
    """All that the workflow carries over a rollover. The rest is in the store."""

    begun: Begun
    steps: int = 0
    paused: bool = False
