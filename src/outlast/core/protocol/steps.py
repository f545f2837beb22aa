"""What the workflow and its activities say to each other. All of it enters history, so it stays small.

Waiting runs replay these: a field may be added with a default, and never changed or removed.
"""

from collections.abc import Callable
from datetime import datetime
from typing import Any, ClassVar, Generic, Literal, TypeVar

from pydantic import model_validator

from outlast.base.records import Record
from outlast.core.spending.usage import Usage

from .outcomes import Error, Halt, RunResult, State, StopCause
from .requests import Pending
from .signals import Ack

WORKFLOW = "AgentRun"
WATCH_WORKFLOW = "OutlastWatch"
CLEAN_UP_ACTIVITY = "outlast.clean_up"
# Outlast's own input key and signals.
CHILD_OF = "$call"
REQUESTS_BELOW = "$requests"
# It does nothing. Its sender learns whether the workflow is open.
PROBE = "$probe"
# Histories from 0.1.0 hold this one, which no longer does anything.
LATE_RESULT = "$late"
WAIT_TOOL = "wait"
WITHDRAW_TOOL = "withdraw_call"
# The kind of error from a step that has come to a machine which no longer has the workspace.
MOVED = "workspace_moved"
MAX_PAYLOAD = 1_500_000
ROLLOVER_EVENTS = 1000


def to_payload(message: Record) -> dict[str, Any]:
    """Plain JSON, which any data converter can carry."""
    return message.model_dump(mode="json", exclude_defaults=not isinstance(message, FinishResult))


def queue_of(task_queue: str, host: str) -> str:
    """The task queue that only one machine's workers serve."""
    return f"{task_queue}@{host}"


def watch_id(execution: str) -> str:
    return f"outlast-watch-{execution}"


def mark_of(identifier: str) -> str:
    """The end of a random id, which is enough to tell it from another and keeps history small."""
    return identifier[-6:]


class Totals(Record):
    turns: int = 0
    usage: Usage = Usage()
    cost_usd: float | None = 0.0


class Status(Totals):
    """The answer to the `status` query. `why` is the cause of a stall, in this run or one below it."""

    state: State
    pending: list[Pending]
    why: str | None = None


class PendingCall(Record):
    """A call that has yet to finish.

    Attributes:
        local: Its tool answers quickly, so it starts as a local activity. 0.1.0 had a lane for that.
        tries: Its steps so far.
        child: Its sub-agent.
        approved: A person has let it run.
        deferred: Once the model has gone on without its result, a number that its turn's calls share.
    """

    call: int
    tool: str
    lane: Literal["alone", "together", "quick", "agent"] = "alone"
    local: bool = False
    request: Pending | None = None
    tries: int = 0
    wake_at: datetime | None = None
    child: str | None = None
    approved: bool = False
    deferred: int = 0


class BeginResult(Record):
    """Segment 0 means that the run was refused, and nothing was written.

    Attributes:
        host: The machine whose workers must take the steps that use the workspace.
        checkpoints: That machine should end the run too, so that it can take the last checkpoint.
        move_after: The seconds for which a step waits for that machine, before another looks into it.
        in_tree: It is a sub-agent.
        watched: Something must be done even if its workflow is terminated.
        over: The segment has ended already, and the workflow has only its result to give.
        sent: It began with a message from `send`, which comes as a signal too.
        calls: Those left to finish.
    """

    segment: int = 0
    store: str = ""
    rollover_events: int = ROLLOVER_EVENTS
    deadline_at: datetime | None = None
    prepare: bool = False
    host: str | None = None
    checkpoints: bool = False
    move_after: float | None = None
    in_tree: bool = False
    watched: bool = False
    over: bool = False
    sent: bool = False
    calls: tuple[PendingCall, ...] = ()
    tally: Totals = Totals()
    error: Error | None = None


class TurnResult(Record):
    """What follows a model step or a check. Each is one of the subclasses, told apart by its keys."""

    tally: Totals | None = None

    @model_validator(mode="wrap")
    @classmethod
    def _as_subclass(cls, data: Any, validate: Callable[[Any], "TurnResult"]) -> "TurnResult":
        if cls is not TurnResult:
            return validate(data)
        kinds: dict[str, type[TurnResult]] = {
            "calls": RunCalls,
            "check": CheckAnswer,
            "cause": End,
            "interrupted": Interrupted,
            "why": Stall,
            "idle": Idle,
        }
        return next((kinds[key] for key in kinds if key in data), Again).model_validate(data)


class RunCalls(TurnResult):
    """The model made calls that may run, or that wait for a person."""

    calls: tuple[PendingCall, ...]


class CheckAnswer(TurnResult):
    """The model has answered, and the agent has checks."""

    check: Literal[True]


class Again(TurnResult):
    """The step did its work, and the next one is another model step."""


class Idle(TurnResult):
    """The model has answered, and has nothing to do until a message or a deferred call's result comes."""

    idle: Literal[True]


class Interrupted(TurnResult):
    """A signal took the step's work away, so the workflow looks at what the signal asked."""

    interrupted: Literal[True]


class Stall(TurnResult):
    """Something outside the run must be mended. The step is tried again at `retry_at`, or on a `wake`."""

    why: str
    since: datetime
    retry_at: datetime


class End(TurnResult):
    cause: StopCause
    error: Error | None = None


CHECK_ANSWER, IDLE, INTERRUPTED = CheckAnswer(check=True), Idle(idle=True), Interrupted(interrupted=True)


class PrepareResult(Record):
    """`host` is the machine that has the workspace, and `error` why there is none."""

    host: str | None = None
    checkpoints: bool = False
    move_after: float | None = None
    cause: Literal["failed"] | None = None
    error: Error | None = None
    stall: Stall | None = None


class CallResult(Record):
    """The call has its result, unless it needs a person, another step or a sub-agent first.

    Attributes:
        withdrawn: The deferred call that this one has withdrawn.
        unheard: It has not started, because the model has yet to hear a message.
        error: Why the run is to fail.
        held_ms: How long it took as a local activity, while the workflow could hear no signal.
    """

    request: Pending | None = None
    retry_in: float | None = None
    child: str | None = None
    stall: Stall | None = None
    withdrawn: int | None = None
    unheard: bool = False
    error: Error | None = None
    held_ms: int = 0


class ListenResult(Record):
    """Each call that has no result yet, with its `deferred`."""

    calls: dict[int, int] = {}  # noqa: RUF012


class Signal(Record):
    """A signal as it came, unread. `payload` is JSON text, or None when it could not be carried.

    The workflow's own timers post `tick` and `deadline`. Only a signal from outside has a `sent_at`, which
    is empty unless the embedded server's codec gives one.
    """

    name: str
    payload: str | None = "null"
    known: bool = True
    sent_at: str | None = None


class SignalResult(Record):
    """What a signal changed.

    Attributes:
        closed: Each request that it closed, and whether its call is to run.
        changed: Each request whose call still waits, and the request that it now waits on.
        unheard: The model has yet to hear a message from `send`.
    """

    ack: Ack
    closed: dict[str, bool] = {}  # noqa: RUF012
    changed: dict[str, Pending] = {}  # noqa: RUF012
    paused: bool = False
    stop: Halt | None = None
    busy: bool = False
    wake: bool = False
    unheard: bool = False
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
    `only_on` is the machine that may take it as a local activity.
    """

    activity: ClassVar[str]
    returns: ClassVar[type[Any]]
    uses_workspace: ClassVar[bool] = False
    segment: int = 0
    mark: str = ""
    store: str = ""
    only_on: str | None = None

    @property
    def name(self) -> str | None:
        """Its name in the journal, if it has one result there. Only such a step can stall."""
        return None


class Begin(Step[BeginResult]):
    activity = "outlast.begin"
    returns = BeginResult
    execution: str
    payload: str | None
    parent: str | None = None
    call: int = 0


class Prepare(Step[PrepareResult]):
    activity = "outlast.prepare"
    returns = PrepareResult
    uses_workspace = True

    n: int = 0

    @property
    def name(self) -> str:
        return f"p{self.n}"


class Move(Step[PrepareResult]):
    """`host` has not taken a step that needs the workspace, or says that it no longer has that."""

    activity = "outlast.move"
    returns = PrepareResult
    host: str


class CallModel(Step[TurnResult]):
    """`forced` is the reason for a last answer without tools."""

    activity = "outlast.model"
    returns = TurnResult
    uses_workspace = True
    n: int
    forced: StopCause | None = None

    @property
    def name(self) -> str:
        return f"m{self.n}"


class CheckWork(Step[TurnResult]):
    activity = "outlast.check"
    returns = TurnResult
    uses_workspace = True
    n: int

    @property
    def name(self) -> str:
        return f"k{self.n}"


class RunCall(Step[CallResult]):
    activity = "outlast.tool"
    returns = CallResult
    uses_workspace = True
    call: int
    tries: int = 0

    @property
    def name(self) -> str:
        return f"c{self.call}.{self.tries}"


class Listen(Step[ListenResult]):
    """Defer the calls that wait, if the model has a message or a result to read."""

    activity = "outlast.listen"
    returns = ListenResult
    n: int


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


class Watched(Record):
    """A segment, and the first Temporal run of its workflow."""

    run_id: str
    segment: int
    execution: str
