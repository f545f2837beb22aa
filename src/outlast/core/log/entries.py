"""The entries of a run's record. Everything else that is known about a run is worked out from them.

These models are the stored format: a field may be added with a default, and never changed or removed.
Readers pass over the keys and kinds that a later release adds.
"""

import json
from datetime import UTC, date, datetime
from functools import cache
from typing import Annotated, Literal, get_args

from pydantic import Field, JsonValue, TypeAdapter, ValidationError

from outlast.base.media import Media
from outlast.base.records import STORED, Record, empty
from outlast.base.text import digest
from outlast.core.context.compaction import Cut, Squeeze
from outlast.core.context.file_versions import FileUse
from outlast.core.context.messages import Reply
from outlast.core.context.sandbox import SandboxState
from outlast.core.context.todo import TodoStep
from outlast.core.policy.approvers import Approval
from outlast.core.policy.policy import Policy, Ruling
from outlast.core.policy.rules import Rule, Subject
from outlast.core.policy.taint import Taint
from outlast.core.protocol.chat import Message
from outlast.core.protocol.lineage import Bounds, Lineage, Ownership
from outlast.core.protocol.outcomes import Conditions, Error, Halt, RunResult, StopCause, Summary, Verdict
from outlast.core.protocol.requests import Choice, Request
from outlast.core.spending.budget import NOTHING, Amount, Budget, Reservation
from outlast.core.spending.usage import Cost, Usage

Purpose = Literal["turn", "forced_answer", "summary", "review", "step_judge"]
SPOKEN: tuple[Purpose, ...] = ("turn", "forced_answer")
OVERFLOWS = ("context_overflow", "too_large")
ANSWERED_BY_MESSAGE = "A message answered it."
TYPE_CHECK = "the answer's type"
CallStatus = Literal["ok", "error", "invalid", "denied", "skipped", "interrupted"]


class BaseEntry(Record):
    """`seq` counts from 1 within a run. The store fills in these three."""

    seq: int = 0
    at: datetime = datetime.min.replace(tzinfo=UTC)
    turn: int = 0


class _ByPerson(BaseEntry):
    by: str | None = None
    via: str | None = None
    reason: str | None = None


class Started(BaseEntry):
    """A segment opens.

    Attributes:
        execution: The first Temporal run of its workflow. `mark` tells which run began the segment.
        handed_to: The agent that has the run, if an earlier hand-off took it from `agent`.
        model: None when a function chooses it. Each `model_call` names its own.
        asked_budget: The caller's part of `budget`.
        screened: Its input goes through hooks, so a worker that lacks the agent must not record any.
        today: The date in UTC. The instructions state the first segment's for the whole run.
        agent_budget: The agent's part of `budget`, if that is known.
    """

    kind: Literal["started"] = "started"
    segment: int
    execution: str
    mark: str = ""
    task_queue: str
    agent: str
    handed_to: str | None = Field(default=None, exclude_if=empty)
    model: str | None
    task: str
    images: tuple[Media, ...] = ()
    attachments: tuple[Media, ...] = ()
    history: tuple[Message, ...] = Field(default=(), exclude_if=empty)
    today: date | None = None
    budget: Budget
    asked_budget: Budget = Budget()
    agent_budget: Budget | None = Field(default=None, exclude_if=empty)
    deadline_at: datetime | None = None
    screened: bool = Field(default=False, exclude_if=empty)
    message_id: str | None = None
    by: str | None = Field(default=None, exclude_if=empty)
    lineage: Lineage | None = None
    policy: Policy | None = None
    context: JsonValue = None
    labels: dict[str, str] = Field(default_factory=dict)


class Prepared(BaseEntry):
    """The workspace is ready. `contract` has the hash of each file that the `seals` match.

    `host` names the machine that has it, when workers on others share the store.
    """

    kind: Literal["prepared"] = "prepared"
    workspace: str | None
    host: str | None = None
    seals: tuple[str, ...] = ()
    contract: dict[str, str] = Field(default_factory=dict)
    ownership: Ownership | None = Field(default=None, exclude_if=empty)

    @property
    def owner(self) -> str | None:
        """The run that has its checkpoints, if it has any."""
        return self.ownership.run_id if self.ownership else None


class Checkpoint(BaseEntry):
    """The workspace's files are recorded as `tree`, unless there is a `problem`.

    Attributes:
        sha256: A hash of the `files` that it holds: their paths, modes and content.
        by_run: What has `changed` since the last is the run's doing. `paths` has the first of those.
        too_large: The first of the files that it has no copy of.
        denied: The rules by which paths are left out.
    """

    kind: Literal["checkpoint"] = "checkpoint"
    tree: str | None = None
    sha256: str | None = None
    problem: str | None = None
    files: int = 0
    by_run: bool = False
    changed: int = 0
    paths: tuple[str, ...] = ()
    too_large: tuple[str, ...] = ()
    too_large_count: int = 0
    denied: tuple[Rule, ...] = ()


class Undone(_ByPerson):
    """Files are put back. `before` and `after` are trees of those alone, and `paths` names the first."""

    kind: Literal["undo"] = "undo"
    before: str
    after: str
    how: str
    changed: int = 0
    paths: tuple[str, ...] = ()


class Instructed(BaseEntry):
    """What a tool adds to the system prompt, for the rest of the run. It may be nothing."""

    kind: Literal["instructions"] = "instructions"
    tool: str
    text: str
    private: bool = False


class Setup(Record):
    """The digests of what a model call has besides its messages. It `hides` a credential that was sent."""

    instructions: str
    tools: str
    settings: str
    hides: bool = Field(default=False, exclude_if=empty)

    @property
    def parts(self) -> dict[str, str]:
        return {"instructions": self.instructions, "tools": self.tools, "settings": self.settings}


class ModelCalled(BaseEntry):
    """An attempt claims a model call, and reserves what it may cost.

    Attributes:
        version: The agent's. The first release recorded neither that nor a `setup`.
        squeeze: How the messages were shortened for a forced answer.
    """

    kind: Literal["model_call"] = "model_call"
    step: str
    attempt: int
    purpose: Purpose
    model: str
    priced: bool
    prompt_tokens: int = 0
    window: int | None = None
    draw: Reservation | None = None
    version: str | None = Field(default=None, exclude_if=empty)
    setup: Setup | None = Field(default=None, exclude_if=empty)
    max_output_tokens: int | None = Field(default=None, exclude_if=empty)
    squeeze: Squeeze | None = Field(default=None, exclude_if=empty)


class _Billed(BaseEntry):
    """`charged` is what counts against the budget: the reservation, when the real figure is unknown.

    With `call_in_text`, the model wrote a tool call into its text, which is then never an answer.
    """

    step: str
    purpose: Purpose
    model: str
    cost_usd: float | None
    charged: Amount = NOTHING
    call_in_text: bool = Field(default=False, exclude_if=empty)


class Replied(_Billed, Reply):
    """`first_call` numbers its first call. It is None when the calls must not run."""

    kind: Literal["reply"] = "reply"
    first_call: int | None = None

    @property
    def whole(self) -> bool:
        return super().whole and not (self.call_in_text and not self.calls)


class ModelFailed(_Billed):
    """A model call that gave no whole reply. When it was `cut`, its usage is a lower bound.

    The retry goes to `next_model`. `busy_until` is when the provider said to come back.
    """

    kind: Literal["no_reply"] = "no_reply"
    error: Error
    cut: bool
    text: str = ""
    usage: Usage = Usage()
    retry_at: datetime | None = None
    next_model: int = 0
    busy_until: datetime | None = None
    window: int | None = None


class CallEntry(BaseEntry):
    """Calls are numbered from 1 within a run."""

    call: int
    tool: str


class CallJudged(CallEntry):
    """The ruling on a call."""

    kind: Literal["call"] = "call"
    ruling: Ruling
    subjects: tuple[Subject, ...] = ()
    read_only: bool = False
    ask_if: bool | Approval | None = None
    malformed: bool = False


class Dispatched(CallEntry):
    """An attempt claims a call and is about to run it. `repeatable` says that a crash may run it again."""

    kind: Literal["dispatch"] = "dispatch"
    step: str
    attempt: int
    repeatable: bool
    taint: Taint = Taint()


class Returned(CallEntry):
    """A call's result. When `text` is only its two ends, `parcel` is the digest of the whole.

    `shown` has the positions in `media` of what the model gets. Without it, that is the small images.
    `files` has the versions of the files that the call read or wrote. A deferred call that the model has
    `withdrawn` needs no notice.
    `sandbox` is the run's sandbox as the call left it, when that has changed. `loads` names the tools that a
    search found and that were not loaded before.
    """

    kind: Literal["result"] = "result"
    status: CallStatus
    text: str
    parcel: str | None = None
    media: tuple[Media, ...] = ()
    shown: tuple[int, ...] | None = Field(default=None, exclude_if=lambda shown: shown is None)
    untrusted: bool = False
    blocked_send: bool = False
    files: dict[str, FileUse] = Field(default_factory=dict, exclude_if=empty)
    withdrawn: bool = Field(default=False, exclude_if=empty)
    sandbox: SandboxState | None = Field(default=None, exclude_if=empty)
    loads: tuple[str, ...] = Field(default=(), exclude_if=empty)

    @property
    def shown_media(self) -> list[Media]:
        if self.shown is None:
            return [each for each in self.media if each.is_image and len(each.data) <= 3_750_000][:20]
        return [self.media[at] for at in self.shown]

    def digest(self) -> str:
        return digest(self.status, self.parcel or self.text, *(each.base64 for each in self.media))


class LateResult(CallEntry):
    """What a tool returned after its run had stopped waiting. `dispatch` is the entry that began it."""

    kind: Literal["late_result"] = "late_result"
    status: CallStatus
    text: str
    dispatch: int | None = None


class Sleeping(CallEntry):
    """The tool waits for a slow job, and will be called again. A `wait` is over when it wakes."""

    kind: Literal["sleep"] = "sleep"
    until: datetime
    reason: str = ""
    wait: bool = False


class Stalled(BaseEntry):
    """A try fails for a cause outside the run. `call` is the call that could not be sent, if it was one."""

    kind: Literal["stalled"] = "stalled"
    error: Error
    since: datetime
    tries: int
    retry_at: datetime
    call: int | None = None


class Spawned(CallEntry):
    """It is `screened` when an `on_result` hook must see the sub-agent's answer."""

    kind: Literal["spawn"] = "spawn"
    run_id: str
    agent: str
    task: str
    screened: bool = Field(default=False, exclude_if=empty)


class Joined(CallEntry):
    """A sub-agent has stopped. Its figures are its totals so far, and `head` pins its chain.

    `added` is the part of them that no earlier entry has counted. Older records lack it.
    """

    kind: Literal["join"] = "join"
    run_id: str
    head_seq: int
    head: str
    usage: Usage
    cost_usd: float | None
    usage_complete: bool
    bounds: Bounds
    remembered: tuple[Rule, ...] = ()
    added: Cost | None = Field(default=None, exclude_if=empty)

    @property
    def total(self) -> Cost:
        return Cost(usage=self.usage, cost_usd=self.cost_usd)


class Requested(BaseEntry):
    kind: Literal["request"] = "request"
    request: Request


class Approved(_ByPerson):
    """An approval that counts, on a request that needs more."""

    kind: Literal["approved"] = "approved"
    request_id: str
    call: int
    roles: tuple[str, ...] = ()


_DECIDED = {
    "approve": "approved this request",
    "deny": "denied this request",
    "answer": "answered this question",
    "revise": "sent this plan back",
    "retry": "chosen to run this call again",
    "completed": "confirmed that this call took effect",
    "abort": "given up on this call",
}


class Decided(_ByPerson):
    """A request closes.

    It is `withdrawn` when its run stops first or its call can no longer run, and `edited` when a new request
    for the edited call takes its place. `subjects`, `ask_if` and `required` go with edited `arguments`.
    """

    kind: Literal["decision"] = "decision"
    request_id: str
    call: int
    decision: Choice | Literal["expired", "withdrawn", "edited"]
    text: str | None = None
    arguments: dict[str, JsonValue] | None = None
    subjects: tuple[Subject, ...] | None = None
    ask_if: bool | Approval | None = Field(default=None, exclude_if=lambda said: said is None)
    required: tuple[Approval, ...] = Field(default=(), exclude_if=empty)
    remember: tuple[Rule, ...] = ()
    roles: tuple[str, ...] = Field(default=(), exclude_if=empty)

    def lost_to(self) -> str:
        """What to tell a person whose decision came after this one."""
        if self.decision == "expired":
            return "The request expired before anyone decided it."
        if self.decision == "withdrawn":
            return self.text or "The request was withdrawn when its run stopped."
        if self.decision == "edited":
            return f"{self.by or 'Someone'} edited the call, so a new request has taken this one's place."
        return f"{self.by or 'Someone'} has already {_DECIDED[self.decision]}."


class Steered(_ByPerson):
    """`policy` narrows the run at once. `budget` and `labels` apply if this message resumes it.

    `context` applies once it is heard. It `answers` when the model gets it as the answer to an open question.
    If a hook has `blocked` it for that reason, hearing it ends the segment.
    """

    kind: Literal["steer"] = "steer"
    text: str
    message_id: str | None = None
    policy: Policy | None = None
    budget: Budget | None = None
    labels: dict[str, str] | None = None
    attachments: tuple[Media, ...] = Field(default=(), exclude_if=empty)
    context: JsonValue = Field(default=None, exclude_if=lambda context: context is None)
    blocked: str | None = Field(default=None, exclude_if=lambda reason: reason is None)
    answers: bool = Field(default=False, exclude_if=empty)


class Heard(BaseEntry):
    """The steering so far enters the transcript, after the results of any deferred calls.

    With `defers`, the calls that have no result yet are deferred, so that the model can go on without them.
    """

    kind: Literal["heard"] = "heard"
    defers: bool = Field(default=False, exclude_if=empty)


class Answered(BaseEntry):
    """The last reply is the model's answer for now. The run goes on, since it has deferred calls."""

    kind: Literal["answered"] = "answered"


class HandedOff(CallEntry):
    """Another agent takes the run over from the next turn."""

    kind: Literal["handoff"] = "handoff"
    agent: str


class Paused(_ByPerson):
    kind: Literal["pause"] = "pause"


class Unpaused(_ByPerson):
    kind: Literal["unpause"] = "unpause"


class Woken(_ByPerson):
    kind: Literal["wake"] = "wake"


class Stopping(_ByPerson):
    kind: Literal["stop"] = "stop"
    cause: Halt


class Ignored(BaseEntry):
    """A malformed, late or repeated signal."""

    kind: Literal["ignored_signal"] = "ignored_signal"
    signal: str
    payload: str
    signal_id: str | None = Field(default=None, exclude_if=empty)
    reason: str


class Noticed(BaseEntry):
    """A guard fires. The model is told `text`, unless that is `quiet` or stops the run with a `cause`."""

    kind: Literal["notice"] = "notice"
    guard: str
    text: str
    count: int = 0
    cause: StopCause | None = None
    quiet: bool = False


def blocked(reason: str) -> Noticed:
    """A hook has blocked the run's input or output."""
    return Noticed(guard="hook", text=reason, cause="refused")


class TodoUpdated(BaseEntry):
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


class ConditionsMeasured(BaseEntry):
    kind: Literal["homeostat"] = "homeostat"
    conditions: Conditions


class Compacted(BaseEntry):
    """What the model sees is cut down. It was `summarised` if a model wrote the summary.

    It is `unfinished` when the turns to summarise were too long for one call, so that another follows.
    """

    kind: Literal["compaction"] = "compaction"
    cut: Cut
    summary: str
    summarised: bool
    tokens_before: int
    tokens_after: int
    unfinished: bool = False


class Tainted(BaseEntry):
    """Another run of the tree has read something."""

    kind: Literal["taint"] = "taint"
    taint: Taint


class Forked(BaseEntry):
    """The entries before this one are copies of the source's first `source_seq`.

    `done_later` says when each side effect that the copy leaves out succeeded.
    """

    kind: Literal["forked"] = "forked"
    source: str
    source_seq: int
    bounds: Bounds
    done_later: dict[str, datetime] = Field(default_factory=dict)


class Ended(BaseEntry):
    """It is `in_doubt` if a call was left open for a resume to settle. A parent takes on `bounds`."""

    kind: Literal["ended"] = "ended"
    segment: int
    result: RunResult
    summary: Summary
    in_doubt: bool = False
    bounds: Bounds | None = None
    refused_calls: int | None = Field(default=None, exclude_if=lambda count: count is None)


class Unknown(BaseEntry):
    """What a reader gets for an entry that only a later release can read. `stored` is its JSON."""

    kind: Literal["unknown"] = "unknown"
    stored: dict[str, JsonValue] = Field(default_factory=dict)

    @property
    def can_be_skipped(self) -> bool:
        """A new kind can be. A known kind with a new value cannot, since later entries build on it."""
        return all(self.stored.get("kind") != each.model_fields["kind"].default for each in KINDS)


Entry = Annotated[
    Started
    | Prepared
    | Instructed
    | Checkpoint
    | Undone
    | ModelCalled
    | Replied
    | ModelFailed
    | CallJudged
    | Dispatched
    | Returned
    | LateResult
    | Requested
    | Approved
    | Decided
    | Steered
    | Heard
    | Answered
    | HandedOff
    | Paused
    | Unpaused
    | Stopping
    | Ignored
    | Noticed
    | TodoUpdated
    | Escalated
    | Checked
    | Breached
    | ConditionsMeasured
    | Sleeping
    | Stalled
    | Spawned
    | Joined
    | Woken
    | Compacted
    | Tainted
    | Forked
    | Ended
    | Unknown,
    Field(discriminator="kind"),
]
KINDS: tuple[type[BaseEntry], ...] = get_args(get_args(Entry)[0])


@cache
def _adapter() -> TypeAdapter[Entry]:
    return TypeAdapter(Entry)


def read_entry(body: str) -> Entry:
    try:
        return _adapter().validate_json(body, context=STORED)
    except ValidationError:
        position = BaseEntry.from_stored(body)
        return Unknown(**vars(position), stored=json.loads(body))
