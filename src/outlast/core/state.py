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
from .guards.rounds import Seen
from .messages import AssistantMessage, UserMessage
from .outcomes import Taint
from .policy import Policy
from .requests import Request
from .rules import Rule
from .segment import Segment
from .spend import Spend
from .text import canonical, head_and_tail
from .todo import TodoStep
from .transcript import OpenCall, Transcript

State = Literal["working", "waiting", "sleeping", "paused", "ended"]
NOTICE = "[Notice from the runtime]"
_MAX_ASKED = 48 * 1024


@dataclass(slots=True)
class RunState:
    """`asked` is what people have said, cut to a size that a reviewer can read. `counts` feeds the stats."""

    run_id: str
    first: e.Started
    segment: Segment
    transcript: Transcript = field(default_factory=Transcript)
    spend: Spend = field(default_factory=Spend)
    counts: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    calls: int = 0
    asked: str = ""
    prepared: e.Prepared | None = None
    breach: str | None = None
    todo: tuple[TodoStep, ...] = ()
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
                self.prepared = entry
            case e.Steered():
                self.steering.append(entry.text)
            case e.Heard():
                self._ask(*self.steering)
                self.segment.watch.steered()
                self.steering = []
            case e.Paused() | e.Unpaused():
                self.segment.paused = isinstance(entry, e.Paused)
            case e.Stopping():
                self.segment.stop = entry.cause
            case e.Noticed():
                self._notice(entry)
            case e.Checked() | e.Breached() | e.Listed() | e.Escalated() | e.Sensed():
                self._apply_finding(entry)
            case e.Ended():
                self.segment.ended, self.worked_seconds = entry, entry.summary.duration_seconds

    def _start(self, entry: e.Started) -> None:
        self.segment, self.spend.charged = Segment(entry), NOTHING
        if entry.policy:
            self.limits.append(entry.policy)
        if entry.task:
            self._ask(entry.task)
            self.plan = None

    def _ask(self, *texts: str) -> None:
        self.asked = head_and_tail("\n\n".join(filter(None, (self.asked, *texts))), _MAX_ASKED)
        self._say(*texts)

    def _say(self, *texts: str) -> None:
        self.transcript.add(*(UserMessage(text=text) for text in texts))
        self.segment.answer = self.segment.checked = None

    def _notice(self, entry: e.Noticed) -> None:
        self.counts[entry.guard] += 1
        self.segment.watch.noticed()
        self.segment.wound_up |= entry.guard == "forced_answer"
        if entry.cause:
            self.segment.stuck = entry
        elif not entry.quiet:
            self._say(f"{NOTICE} {entry.text}")

    def _apply_finding(self, entry: e.Checked | e.Breached | e.Listed | e.Escalated | e.Sensed) -> None:
        segment = self.segment
        match entry:
            case e.Checked(verdict=verdict):
                segment.checked = entry
                self.counts["failed_checks"] += verdict is not None and not verdict.passed
                if entry.sent_back and verdict:
                    segment.check_retries += 1
                    # A check's output may quote the workspace.
                    self.taint |= Taint(private=bool(self.prepared and self.prepared.workspace))
                    self._say(
                        f"{NOTICE} The work is not done. Put this right, then answer again.\n{verdict.reason}"
                    )
            case e.Breached():
                self.breach, self.counts["seal_breach"] = entry.description, 1
            case e.Listed():
                self.todo = entry.steps
            case e.Escalated():
                segment.watch.escalation.judged(entry.step)
                self.counts["step_escalations"] += entry.attempted
            case e.Sensed():
                segment.sensed.append(entry)

    def _apply_model(self, entry: e.Asked | e.Replied | e.Unanswered) -> None:
        if isinstance(entry, e.Asked):
            self.segment.claims[entry.step] = entry
            return
        self.segment.close_claim(entry)
        self.spend.bill(entry)
        if isinstance(entry, e.Replied) and entry.purpose in e.SPOKEN:
            self.turns += entry.purpose == "turn"
            self._hear(entry)

    def _hear(self, reply: e.Replied) -> None:
        if reply.usage and reply.usage.input_tokens:
            self.transcript.measured(reply.usage.input_tokens)
        if reply.first_call:
            message = AssistantMessage(text=reply.text, calls=reply.calls, echo=reply.echo)
            self.transcript.open_round(message, reply.first_call)
            self.calls += len(reply.calls)
        elif reply.text.strip():
            # An echo may hold the calls that are left out here, and a call needs a result.
            intact = not reply.calls and reply.stop == "end"
            self.transcript.add(AssistantMessage(text=reply.text, echo=reply.echo if intact else None))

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
                self.counts["tool_errors"] += entry.status == "error"
                self.counts["blocked_sends"] += entry.blocked_send
                if entry.tool == PLAN_TOOL and entry.status == "denied" and self.plan != "approved":
                    self.plan = "refused"
                self._close_round(self.transcript.answer(entry))

    def _close_round(self, finished: list[OpenCall]) -> None:
        if seen := tuple(map(Seen.of, finished)):
            self.segment.watch.observe_round(seen, self.turns, self.todo)
        if ran := [call for call in seen if call.ran]:
            self.segment.last_call_failed = ran[-1].failed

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
