"""The part of a run's state that starts afresh when it is resumed."""

from dataclasses import dataclass, field

from outlast.core.guards.watch import GuardState
from outlast.core.protocol.outcomes import Halt
from outlast.core.spending.budget import NOTHING, Amount

from . import entries as e


@dataclass(slots=True)
class Segment:
    """One stretch of a run, from a start or a resume to an ending.

    Attributes:
        claims: The model calls in flight, by step.
        failures: The model calls that failed since the last reply.
        answer: The reply with which the model stopped, until something more is said to it.
        checked: The checks' word on that answer.
        misfits: The answers in a row that were not of the agent's output type.
        overflows: The prompts in a row that were refused as too large.
        too_large: Whether the last of those was too many bytes, which says nothing about the window.
        cut_at: For each purpose whose last reply was cut off at the output limit, the tokens that it had.
        compacted: Whether the transcript has been compacted since the last model call.
        compacting: Whether that compaction needs another summary to finish.
        stall: The latest failed try, until the run gets any further.
        replying: Whether the model has heard a message while calls wait, and has yet to answer or wait.
        models, versions: Those of its model calls, in order of first use.
        held: What is kept back for the forced answer.
        wound_up: Whether the model has been asked for its last answer.
    """

    started: e.Started
    turns: int = 0
    paused: bool = False
    stop: Halt | None = None
    stop_seq: int = 0
    claims: dict[str, e.ModelCalled] = field(default_factory=dict)
    failures: list[e.ModelFailed] = field(default_factory=list)
    answer: e.Replied | None = None
    checked: e.Checked | None = None
    check_retries: int = 0
    misfits: int = 0
    stop_reason: str | None = None
    last_text: str | None = None
    last_call_failed: bool = False
    watch: GuardState = field(default_factory=GuardState)
    sensed: list[e.ConditionsMeasured] = field(default_factory=list)
    peak_window_share: float | None = None
    window: int | None = None
    overflows: int = 0
    too_large: bool = False
    cut_at: dict[e.Purpose, int] = field(default_factory=dict)
    compacted: bool = False
    compacting: bool = False
    stall: e.Stalled | None = None
    replying: bool = False
    models: dict[str, None] = field(default_factory=dict)
    versions: dict[str, None] = field(default_factory=dict)
    held: Amount = NOTHING
    wound_up: bool = False
    stuck: e.Noticed | None = None
    ended: e.Ended | None = None

    @property
    def model(self) -> str | None:
        """The agent's, or else the one that its function chose first."""
        return self.started.model or next(iter(self.models), None)

    @property
    def out_of_turns(self) -> bool:
        return self.started.budget.turns is not None and self.turns >= self.started.budget.turns

    @property
    def blocked(self) -> str | None:
        """Why a hook has ended it, if one has."""
        return self.stuck.text if self.stuck and self.stuck.cause == "refused" else None

    def track_stall(self, entry: e.Entry) -> None:
        if isinstance(entry, e.Stalled):
            self.stall = entry
        elif self.stall and self.stall.call:
            # The call is dispatched again on each try, and its neighbours go on meanwhile.
            over = isinstance(entry, e.Returned | e.Sleeping) and entry.call == self.stall.call
            self.stall = None if over else self.stall
        elif self.stall and isinstance(entry, e.Replied | e.Dispatched | e.Returned | e.Checked | e.Prepared):
            self.stall = None

    def track_replying(self, entry: e.Entry) -> None:
        if isinstance(entry, e.Heard):
            self.replying |= entry.defers
        elif isinstance(entry, e.Answered | e.Requested | e.Spawned | e.Sleeping):
            self.replying = False
        if isinstance(entry, e.Answered):
            # But for its deferred calls the run would have ended, and the next message have had new turns.
            self.turns = 0

    def notice(self, entry: e.Noticed) -> None:
        self.watch.noticed()
        self.wound_up |= entry.guard == "forced_answer"
        self.stuck = entry if entry.cause else self.stuck

    def open_claim(self, entry: e.ModelCalled) -> None:
        self.claims[entry.step] = entry
        if entry.purpose in e.SPOKEN:
            self.window, self.held = entry.window, entry.draw.held if entry.draw else NOTHING

    def close_claim(self, entry: e.Replied | e.ModelFailed) -> e.ModelCalled:
        claim, spoken = self.claims.pop(entry.step), entry.purpose in e.SPOKEN
        retried = isinstance(entry, e.ModelFailed) and entry.retry_at is not None
        if spoken and entry.text.strip() and not retried and not entry.call_in_text:
            self.last_text = entry.text
        if isinstance(entry, e.ModelFailed):
            # A call that is given up takes its failures with it, so the next has its own patience.
            if entry.error.kind not in ("lost", *e.OVERFLOWS):
                self.failures = [*self.failures, entry] if retried else []
            if spoken and entry.error.kind in e.OVERFLOWS:
                self.overflows, self.compacted = self.overflows + 1, False
                self.too_large = entry.error.kind == "too_large"
            return claim
        self.failures = []
        self.cut_at.pop(entry.purpose, None)
        if entry.stop == "max_tokens":
            self.cut_at[entry.purpose] = entry.usage.output_tokens if entry.usage else 0
        if spoken:
            self.stop_reason, self.overflows, self.compacted = entry.stop_reason, 0, False
            self.compacting = False
        if claim.window and entry.usage:
            self.peak_window_share = max(self.peak_window_share or 0, entry.usage.input_tokens / claim.window)
        if entry.purpose == "turn":
            self.turns += 1
            self.misfits = 0 if entry.calls else self.misfits
            self.watch.observe_reply(entry, call_in_text=entry.call_in_text)
            self.answer = entry if entry.whole and not entry.first_call else None
        return claim
