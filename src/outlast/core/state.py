"""A run's state: its entries, folded in order.

Nothing else changes it, so every worker and every reader that has the same entries has the same state.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from . import entries as e
from .budget import NOTHING
from .calls import call_key, late_note
from .gate import PLAN_TOOL
from .messages import AssistantMessage, UserMessage
from .outcomes import Taint
from .policy import Policy
from .requests import Request
from .rules import Rule
from .spend import Spend
from .text import canonical
from .transcript import OpenCall, Transcript

State = Literal["working", "waiting", "sleeping", "paused", "ended"]


@dataclass(slots=True)
class Segment:
    """What starts afresh when a run is resumed.

    Attributes:
        claims: The model calls in flight, by step.
        failures: The model calls that failed since the last reply.
        silences: The cut-off or empty replies in a row.
        answer: The reply with which the model stopped, until something more is said to it.
        wound_up: Whether the model has been asked for its last answer.
    """

    started: e.Started
    turns: int = 0
    prepared: bool = False
    paused: bool = False
    stop: e.Halt | None = None
    claims: dict[str, e.Asked] = field(default_factory=dict)
    failures: list[e.Unanswered] = field(default_factory=list)
    silences: int = 0
    answer: e.Replied | None = None
    stop_reason: str | None = None
    last_text: str | None = None
    last_call_failed: bool = False
    noticed_turn: int | None = None
    wound_up: bool = False
    stuck: e.Noticed | None = None
    ended: e.Ended | None = None


@dataclass(slots=True)
class RunState:
    run_id: str
    first: e.Started
    segment: Segment
    transcript: Transcript = field(default_factory=Transcript)
    spend: Spend = field(default_factory=Spend)
    counts: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    calls: int = 0
    workspace: str | None = None
    limits: list[Policy] = field(default_factory=list)
    remembered: list[Rule] = field(default_factory=list)
    denials: dict[str, str] = field(default_factory=dict)
    taint: Taint = field(default_factory=Taint)
    plan: Literal["approved", "refused"] | None = None
    steering: list[str] = field(default_factory=list)
    requests: dict[str, Request] = field(default_factory=dict)
    worked_seconds: float = 0
    waited_seconds: float = 0
    _waiting_since: datetime | None = None

    @classmethod
    def begin(cls, run_id: str, started: e.Started) -> "RunState":
        state = cls(run_id, started, Segment(started))
        state.apply(started)
        return state

    @property
    def state(self) -> State:
        if self.segment.ended:
            return "ended"
        if self.segment.paused:
            return "paused"
        return "waiting" if self.requests else "working"

    @property
    def busy(self) -> bool:
        """Whether an attempt may be at work on a model call or a tool."""
        return bool(self.segment.claims) or any(
            c.running and not c.request for c in self.transcript.unfinished()
        )

    def turn_of(self, entry: e.Entry) -> int:
        """The turn that a new entry belongs to. A turn begins with its model call."""
        opens = isinstance(entry, e.Asked | e.Replied | e.Unanswered) and entry.purpose == "turn"
        return self.turns + opens

    def apply(self, entry: e.Entry) -> None:
        match entry:
            case e.Asked() | e.Replied() | e.Unanswered():
                self._apply_model(entry)
            case e.Gated() | e.Dispatched() | e.Returned() | e.LateResult():
                self._apply_call(entry)
            case e.Requested() | e.Decided():
                self._apply_request(entry)
            case e.Started():
                self._start(entry)
            case e.Prepared():
                self.workspace, self.segment.prepared = entry.workspace, True
            case e.Steered():
                self.steering.append(entry.text)
            case e.Heard():
                self._say(*self.steering)
                self.steering = []
            case e.Paused() | e.Unpaused():
                self.segment.paused = isinstance(entry, e.Paused)
            case e.Stopping():
                self.segment.stop = entry.cause
            case e.Noticed():
                self._notice(entry)
            case e.Ended():
                self.segment.ended, self.worked_seconds = entry, entry.summary.duration_seconds

    def _start(self, entry: e.Started) -> None:
        self.segment, self.spend.charged = Segment(entry), NOTHING
        if entry.policy:
            self.limits.append(entry.policy)
        if entry.task:
            self._say(entry.task)
            self.plan = None

    def _say(self, *texts: str) -> None:
        self.transcript.add(*(UserMessage(text=text) for text in texts))
        self.segment.answer = None

    def _notice(self, entry: e.Noticed) -> None:
        self.counts[entry.guard] += 1
        self.segment.noticed_turn = self.turns
        self.segment.wound_up |= entry.guard == "forced_answer"
        if entry.cause:
            self.segment.stuck = entry
        else:
            self._say(f"[Notice from the runtime] {entry.text}")

    def _apply_model(self, entry: e.Asked | e.Replied | e.Unanswered) -> None:
        segment = self.segment
        if isinstance(entry, e.Asked):
            segment.claims[entry.step] = entry
            return
        del segment.claims[entry.step]
        self.spend.bill(entry)
        if entry.text.strip() and (isinstance(entry, e.Replied) or entry.retry_at is None):
            segment.last_text = entry.text
        if isinstance(entry, e.Unanswered):
            segment.failures.append(entry)
        else:
            segment.failures, segment.stop_reason = [], entry.stop_reason
            self._hear(entry)

    def _hear(self, reply: e.Replied) -> None:
        segment, transcript = self.segment, self.transcript
        if reply.usage and reply.usage.input_tokens:
            transcript.measured(reply.usage.input_tokens)
        if reply.purpose == "turn":
            self.turns += 1
            segment.turns += 1
            segment.silences = 0 if reply.whole else segment.silences + 1
            segment.answer = reply if reply.whole and not reply.first_call else None
        if reply.first_call:
            message = AssistantMessage(text=reply.text, calls=reply.calls, echo=reply.echo)
            transcript.open_round(message, reply.first_call)
            self.calls += len(reply.calls)
        elif reply.text.strip():
            # An echo may hold the calls that are left out here, and a call needs a result.
            intact = not reply.calls and reply.stop == "end"
            transcript.add(AssistantMessage(text=reply.text, echo=reply.echo if intact else None))

    def _apply_call(self, entry: e.Gated | e.Dispatched | e.Returned | e.LateResult) -> None:
        call = self.transcript.calls.get(entry.call)
        if call is None:
            return
        match entry:
            case e.Gated():
                call.gated = entry
                self.counts["malformed_tool_args"] += entry.malformed
            case e.Dispatched():
                self.counts["tools_called"] += not call.dispatched
                call.running, call.dispatched, call.untrusted = entry, True, entry.taint.untrusted
                self.taint |= entry.taint
            case e.LateResult():
                call.late_result = entry.text
                if call.request:
                    call.request = call.request.model_copy(update={"text": late_note(entry.text)})
            case e.Returned():
                call.running = None
                self.counts["blocked_sends"] += entry.blocked_send
                if entry.tool == PLAN_TOOL and entry.status == "denied" and self.plan != "approved":
                    self.plan = "refused"
                self._close_round(self.transcript.answer(entry))

    def _close_round(self, finished: list[OpenCall]) -> None:
        for call in finished:
            if call.dispatched and call.result:
                self.segment.last_call_failed = call.result.status != "ok"

    def _apply_request(self, entry: e.Requested | e.Decided) -> None:
        if isinstance(entry, e.Requested):
            self._waiting_since = self._waiting_since or entry.at
            self.requests[entry.request.request_id] = entry.request
            self.transcript.calls[entry.request.call].request = entry.request
            return
        request, call = self.requests.pop(entry.request_id), self.transcript.calls[entry.call]
        call.request = None
        if not self.requests and self._waiting_since:
            self.waited_seconds += (entry.at - self._waiting_since).total_seconds()
            self._waiting_since = None
        if entry.decision == "retry":
            call.running = call.late_result = None
        elif request.kind == "plan" and entry.decision in ("approve", "revise"):
            self.plan = "approved" if entry.decision == "approve" else None
        elif entry.decision == "approve":
            call.may_send = request.interlock
            call.approved = request.subjects if entry.subjects is None else entry.subjects
            call.arguments = call.arguments if entry.arguments is None else canonical(entry.arguments)
            self.remembered += [rule for rule in entry.remember if rule not in self.remembered]
        elif entry.decision == "deny":
            self.plan = "refused" if request.kind == "plan" else self.plan
            self.denials[call_key(call.call.name, call.arguments)] = entry.reason or ""
