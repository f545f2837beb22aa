"""A run's state: its entries, folded in order.

Nothing else changes it, so every worker and every reader that has the same entries has the same state.
"""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from pydantic import JsonValue

from outlast.base.media import Media
from outlast.base.text import head_and_tail
from outlast.core.context.file_versions import SeenFiles, follow
from outlast.core.context.messages import AssistantMessage, UserMessage
from outlast.core.context.sandbox import SandboxState
from outlast.core.context.todo import TodoStep
from outlast.core.policy.gate import PLAN_TOOL
from outlast.core.policy.policy import Policy
from outlast.core.policy.rules import Rule
from outlast.core.policy.taint import Taint
from outlast.core.protocol.lineage import Bounds, Lineage
from outlast.core.protocol.outcomes import State
from outlast.core.protocol.requests import Request
from outlast.core.protocol.steps import Totals
from outlast.core.replies.calls import call_key, late_note
from outlast.core.spending.budget import NOTHING, Budget

from . import entries as e
from .checkpoints import Checkpoints, told_of
from .effects import Effects
from .segment import Segment
from .spend import Spend
from .transcript import NOTICE, OpenCall, Transcript

# A call that has taken its worker down this often is not run again.
MAX_DEATHS = 3
_MAX_ASKED = 48 * 1024


@dataclass(slots=True)
class RunState:
    """Whatever outlasts a segment.

    Attributes:
        agents: Those that have had the run, the present one last.
        born: When this run began, which for a fork is later than its first entry.
        asked: What people have said, cut to a size that a reviewer can read.
        instructed: The instructions that each agent's tools have brought, by agent and tool.
        loaded_tools: The tools that the model has found or called, in order. It sees them from then on.
        windows: The context windows that overflows have shown, by model.
        denials: Why a person denied each call, until the next user message.
        interrupted: The calls whose effect the model was told is unknown.
        late: Those of them that have finished since, until the model is told.
        approved_plan: The plan that a person approved, word for word.
        today: The date that the model was last told.
        root_id: Its tree's root, once it has a parent or has had a sub-agent.
    """

    run_id: str
    first: e.Started
    segment: Segment
    born: datetime
    agents: list[str]
    transcript: Transcript = field(default_factory=Transcript)
    spend: Spend = field(default_factory=Spend)
    counts: Counter[str] = field(default_factory=Counter)
    turns: int = 0
    calls: int = 0
    asked: str = ""
    context: JsonValue = None
    prepared: e.Prepared | None = None
    checkpoints: Checkpoints = field(default_factory=Checkpoints)
    breach: str | None = None
    todo: tuple[TodoStep, ...] = ()
    instructed: dict[str, dict[str, str]] = field(default_factory=dict)
    loaded_tools: dict[str, None] = field(default_factory=dict)
    windows: dict[str, int] = field(default_factory=dict)
    limits: list[Policy] = field(default_factory=list)
    remembered: list[Rule] = field(default_factory=list)
    denials: dict[str, str] = field(default_factory=dict)
    files: SeenFiles = field(default_factory=SeenFiles)
    sandbox: SandboxState = field(default_factory=SandboxState)
    doubts: set[str] = field(default_factory=set)
    effects: Effects = field(default_factory=Effects)
    interrupted: dict[int, OpenCall] = field(default_factory=dict)
    late: list[OpenCall] = field(default_factory=list)
    taint: Taint = field(default_factory=Taint)
    plan: Literal["approved", "refused"] | None = None
    approved_plan: str | None = None
    steering: list[e.Steered] = field(default_factory=list)
    message_ids: set[str] = field(default_factory=set)
    requests: dict[str, Request] = field(default_factory=dict)
    today: date | None = None
    root_id: str | None = None
    worked_seconds: float = 0
    waited_seconds: float = 0
    _waiting_since: datetime | None = None

    @classmethod
    def begin(cls, run_id: str, started: e.Started) -> "RunState":
        state = cls(run_id, started, Segment(started), started.at, [started.agent], today=started.today)
        state.apply(started)
        return state

    @property
    def state(self) -> State:
        if self.segment.ended:
            return "ended"
        if self.segment.paused:
            return "paused"
        if self.requests:
            return "waiting"
        if self.segment.stall:
            return "stalled"
        calls = self.transcript.unfinished()
        return (
            "sleeping" if any(c.sleeping for c in calls) and not any(c.running for c in calls) else "working"
        )

    @property
    def agent(self) -> str:
        return self.agents[-1]

    @property
    def above(self) -> tuple[str, ...]:
        """Every agent that has had a run above this one."""
        return self.lineage.all_agents if self.lineage else ()

    @property
    def tool_instructions(self) -> dict[str, str]:
        return self.instructed.get(self.agent, {})

    @property
    def next_context(self) -> JsonValue:
        """The context once the model has heard the messages that wait."""
        offered = (each.context for each in reversed(self.steering) if each.context is not None)
        return next(offered, self.context)

    @property
    def has_message(self) -> bool:
        """Whether a message from `send` is unheard. Unlike plain steering, it does not wait for calls."""
        return any(each.message_id for each in self.steering)

    @property
    def busy(self) -> bool:
        """Whether an attempt may be at work on a model call or a tool."""
        calls = self.transcript.unfinished()
        return bool(self.segment.claims) or any(c.running and not c.request and not c.spawned for c in calls)

    @property
    def totals(self) -> Totals:
        return Totals(turns=self.turns, usage=self.spend.usage, cost_usd=self.spend.cost_usd)

    @property
    def lineage(self) -> Lineage | None:
        return self.segment.started.lineage

    @property
    def labels(self) -> dict[str, str]:
        """Its labels, with those that it gains if a message that it has not heard yet resumes it."""
        offered = [] if self.lineage else [each.labels or {} for each in reversed(self.steering)]
        return {key: value for each in (*offered, self.segment.started.labels) for key, value in each.items()}

    @property
    def root_segment(self) -> int:
        """The segment of the tree's root, whose budget this run draws on."""
        return self.lineage.root_segment if self.lineage else self.segment.started.segment

    @property
    def tree_budget(self) -> Budget:
        return self.lineage.budget if self.lineage else self.segment.started.budget

    @property
    def bounds(self) -> Bounds:
        cut_off = (call_key(c.call.name, c.arguments) for c in self.transcript.unfinished() if c.in_doubt)
        return Bounds(
            limits=tuple(self.limits),
            denials=self.denials,
            doubts=tuple(sorted({*self.doubts, *cut_off})),
            done=self.effects.latest(),
            taint=self.taint,
            breach=self.breach,
        )

    def turn_of(self, entry: e.Entry) -> int:
        """The turn that a new entry belongs to. A turn begins with its model call."""
        opens = isinstance(entry, e.ModelCalled | e.Replied | e.ModelFailed) and entry.purpose == "turn"
        return self.turns + opens

    def apply(self, entry: e.Entry) -> None:
        self.segment.track_stall(entry)
        self.segment.track_replying(entry)
        self.checkpoints.apply(entry)
        match entry:
            case e.ModelCalled() | e.Replied() | e.ModelFailed():
                self._apply_model(entry)
            case e.CallEntry() if entry.call in self.transcript.calls:
                self._apply_call(entry, self.transcript.calls[entry.call])
            case e.LateResult() if entry.call in self.interrupted:
                self._learn_late(entry, self.interrupted.pop(entry.call))
            case e.Stalled(call=int(number)):
                self.transcript.calls[number].running = None
            case e.Approved(request_id=key):
                self.requests[key] = self.transcript.calls[entry.call].count(self.requests[key], entry)
            case e.Requested() | e.Decided():
                self._apply_request(entry)
            case e.Steered() | e.Heard() | e.Paused() | e.Unpaused() | e.Stopping() | e.Woken():
                self._apply_signal(entry)
            case (
                e.Noticed()
                | e.Checked()
                | e.Breached()
                | e.TodoUpdated()
                | e.Escalated()
                | e.ConditionsMeasured()
            ):
                self._apply_finding(entry)
            case e.Started():
                self._start(entry)
            case e.Prepared():
                self.prepared = entry
            case e.Undone():
                self._notify(told_of(entry))
            case e.Compacted():
                self.transcript.compact(entry.cut, entry.summary, entry.tokens_after)
                self.counts["compactions"] += entry.summarised
                self.segment.compacted, self.segment.compacting = not entry.unfinished, entry.unfinished
                if entry.cut.before:
                    # The notices of later dates may have gone with their turns.
                    self.today = self.first.today
            case e.Instructed():
                self.instructed.setdefault(self.agent, {})[entry.tool] = entry.text
                self.taint |= Taint(private=entry.private)
            case e.Tainted():
                self.taint |= entry.taint
            case e.Forked():
                self._narrow(entry.bounds)
                self.effects.unseen |= entry.done_later
                self.born, self.root_id, self.spend.own_cost_usd = entry.at, None, 0
                self.worked_seconds = self.waited_seconds = 0
                self.message_ids, self.steering = set(), []
            case e.Ended():
                self.segment.ended, self.worked_seconds = entry, entry.summary.duration_seconds

    def _start(self, entry: e.Started) -> None:
        self.segment = Segment(entry)
        self.spend.charged = NOTHING
        self._narrow(Bounds(limits=(entry.policy,) if entry.policy else ()))
        if entry.lineage:
            self.root_id = entry.lineage.root_id
            self._narrow(entry.lineage.bounds)
            self.effects.unseen = dict(entry.lineage.bounds.done)
            self._remember(entry.lineage.remembered)
        if entry.message_id:
            self.message_ids.add(entry.message_id)
        if entry.context != self.context:
            self.context, self.steering = (
                entry.context,
                [each.replace(context=None) for each in self.steering],
            )
        if entry.history:
            # Providers want a user's message first, and compaction keeps the first.
            self._say(UserMessage(text=f"{NOTICE} The conversation began elsewhere.", origin="task"))
        for said in entry.history:
            spoke = AssistantMessage(text=said.text) if said.role == "assistant" else None
            self.transcript.add(spoke or _user_message(said.text, said.attachments))
        if entry.task:
            message = _user_message(entry.task, (*entry.images, *entry.attachments))
            self._hear_person(message.replace(origin="task"), entry.at)
            self.plan = self.approved_plan = None
            # A sub-agent's task comes from a model, so it lifts no person's denial.
            self.denials = self.denials if entry.lineage else {}

    def _narrow(self, bounds: Bounds) -> None:
        self.limits += [limit for limit in bounds.limits if limit not in self.limits]
        self.denials |= bounds.denials
        self.doubts.update(bounds.doubts)
        self.taint |= bounds.taint
        self.breach = self.breach or bounds.breach

    def _remember(self, rules: Iterable[Rule]) -> None:
        self.remembered += [rule for rule in dict.fromkeys(rules) if rule not in self.remembered]

    def _hear_person(self, message: UserMessage, at: datetime) -> None:
        self.effects.heard_at = at
        self.asked = head_and_tail(f"{self.asked}\n\n{message.text}".lstrip(), _MAX_ASKED)
        self._say(message)

    def _notify(self, text: str) -> None:
        self._say(UserMessage(text=f"{NOTICE} {text}", origin="runtime"))

    def _say(self, message: UserMessage) -> None:
        self.transcript.add(message)
        self.segment.answer = self.segment.checked = None

    def _apply_signal(
        self, entry: e.Steered | e.Heard | e.Paused | e.Unpaused | e.Stopping | e.Woken
    ) -> None:
        match entry:
            case e.Steered():
                self.steering.append(entry)
                self.denials = {}
                self._narrow(Bounds(limits=(entry.policy,) if entry.policy else ()))
                self.message_ids.update(filter(None, [entry.message_id]))
            case e.Heard():
                self._hear(entry)
            case e.Paused() | e.Unpaused():
                self.segment.paused = isinstance(entry, e.Paused)
            case e.Woken():
                for call in self.transcript.unfinished():
                    call.woken = entry if call.dispatched else None
            case e.Stopping():
                self.segment.stop, self.segment.stop_seq = entry.cause, entry.seq

    def _hear(self, entry: e.Heard) -> None:
        if entry.defers:
            self.transcript.defer()
            self.files.close_round()
        for message in self.transcript.arrived:
            self._say(message)
        self.context = self.next_context
        for steered in self.steering:
            if steered.attachments or not steered.answers:
                self._hear_person(_user_message(steered.text, steered.attachments), steered.at)
        self.steering, self.transcript.arrived = [], []
        self.segment.watch.start_afresh()

    def _apply_finding(
        self, entry: e.Noticed | e.Checked | e.Breached | e.TodoUpdated | e.Escalated | e.ConditionsMeasured
    ) -> None:
        segment = self.segment
        match entry:
            case e.Noticed():
                self.counts[entry.guard] += 1
                segment.notice(entry)
                self.late = self.late[entry.guard == "late_result" :]
                self.today = entry.at.date() if entry.guard == "date" else self.today
                if not entry.cause and not entry.quiet:
                    self._notify(entry.text)
            case e.Checked(verdict=verdict):
                segment.checked = entry
                segment.misfits = segment.misfits + 1 if e.TYPE_CHECK in entry.results else 0
                self.counts["failed_checks"] += verdict is not None and not verdict.passed
                if entry.sent_back and verdict:
                    segment.check_retries += 1
                    # A check's output may quote the workspace.
                    self.taint |= Taint(private=bool(self.prepared and self.prepared.workspace))
                    self._notify(
                        f"The work is not done. Put this right, then answer again.\n{verdict.reason}"
                    )
            case e.Breached():
                self.breach, self.counts["seal_breach"] = entry.description, 1
            case e.TodoUpdated():
                self.todo = entry.steps
            case e.Escalated():
                segment.watch.escalation.judged(entry.step)
                self.counts["step_escalations"] += entry.attempted
            case e.ConditionsMeasured():
                segment.sensed.append(entry)

    def _apply_model(self, entry: e.ModelCalled | e.Replied | e.ModelFailed) -> None:
        if isinstance(entry, e.ModelCalled):
            self.segment.open_claim(entry)
            return
        claim = self.segment.close_claim(entry)
        self.spend.bill(entry)
        if isinstance(entry, e.ModelFailed):
            if entry.error.kind in e.OVERFLOWS:
                self._overflow(entry, claim)
        elif entry.purpose in e.SPOKEN:
            self.turns += entry.purpose == "turn"
            self._hear_model(entry)

    def _overflow(self, entry: e.ModelFailed, claim: e.ModelCalled) -> None:
        self.counts["context_overflows"] += 1
        if entry.purpose in e.SPOKEN and entry.error.kind == "context_overflow":
            # With no window stated, all that is known is that this prompt did not fit.
            self.windows[entry.model] = entry.window or min(
                claim.prompt_tokens, claim.window or claim.prompt_tokens
            )

    def _hear_model(self, reply: e.Replied) -> None:
        if reply.usage and reply.usage.input_tokens and reply.purpose == "turn":
            self.transcript.measured(reply.usage.input_tokens)
            if reply.usage.input_tokens > self.windows.get(reply.model, reply.usage.input_tokens):
                del self.windows[reply.model]
        if reply.first_call:
            message = AssistantMessage(text=reply.text, calls=reply.calls, echo=reply.echo)
            self.transcript.open_round(message, reply.first_call, self.agent, self.context)
            self.calls += len(reply.calls)
            self.loaded_tools |= dict.fromkeys(call.name for call in reply.calls)
        elif reply.text.strip():
            # An echo may hold the calls that are left out here, and a call needs a result.
            intact = not reply.calls and reply.stop == "end"
            self.transcript.add(AssistantMessage(text=reply.text, echo=reply.echo if intact else None))

    def _apply_call(self, entry: e.CallEntry, call: OpenCall) -> None:
        match entry:
            case e.CallJudged():
                call.gated = entry
                self.counts["malformed_tool_args"] += entry.malformed
            case e.Dispatched():
                self.counts["tools_called"] += not call.dispatched
                call.deaths += call.running is not None
                call.running, call.dispatched, call.sleeping = entry, True, None
                call.untrusted = entry.taint.untrusted
                self.taint |= entry.taint
            case e.Returned():
                if entry.status == "interrupted" and (call.in_doubt or call.deaths + 1 >= MAX_DEATHS):
                    self.doubts.add(call_key(call.call.name, call.arguments))
                    self.interrupted[call.number] = call
                elif entry.status == "ok" and call.in_doubt and not call.spawned:
                    self._succeeded(call, entry.at)
                call.running = call.sleeping = None
                self.counts["tool_errors"] += entry.status == "error"
                self.counts["refused_calls"] += entry.status == "denied"
                self.counts["blocked_sends"] += entry.blocked_send
                if entry.tool == PLAN_TOOL and entry.status == "denied":
                    self.plan = self.plan or "refused"
                self.sandbox = entry.sandbox or self.sandbox
                self.loaded_tools |= dict.fromkeys(entry.loads)
                self.files.note(entry.files)
                for other in self.transcript.calls.values() if entry.files else ():
                    follow(other.versions, entry.files)
                self._close_round(self.transcript.answer(entry))
            case e.Sleeping():
                call.running, call.sleeping, call.deaths = None, entry, 0
                self.segment.watch.start_afresh()
            case e.LateResult():
                call.late_result = entry
                if call.request:
                    call.request = call.request.replace(text=late_note(entry.text))
            case e.HandedOff():
                self.agents = [*(name for name in self.agents if name != entry.agent), entry.agent]
                self.segment.watch.start_afresh()
            case e.Spawned():
                call.spawned, self.root_id = entry, self.root_id or self.run_id
                call.inherited = frozenset(self.denials)
            case e.Joined():
                call.untrusted = entry.bounds.taint.untrusted
                self.spend.join(entry)
                for key, at in entry.bounds.done.items():
                    if self.effects.done_at(key) != at:
                        self.effects.add(key, self.turns, at)
                # Those that it inherited may have lapsed here since.
                added = {key: why for key, why in entry.bounds.denials.items() if key not in call.inherited}
                self._narrow(entry.bounds.replace(denials=added))
                self._remember(entry.remembered)

    def _succeeded(self, call: OpenCall, at: datetime) -> None:
        for key in call.keys:
            self.effects.add(key, self.turns, at)

    def _learn_late(self, entry: e.LateResult, call: OpenCall) -> None:
        call.late_result = entry
        self.late.append(call)
        self.doubts -= call.keys
        if entry.status == "ok":
            self._succeeded(call, entry.at)

    def _close_round(self, finished: list[OpenCall]) -> None:
        if seen := tuple(call.seen() for call in finished):
            self.files.close_round()
            self.segment.watch.observe_round(seen, self.turns, self.todo)
        if ran := [call for call in seen if call.ran]:
            self.segment.last_call_failed = ran[-1].failed

    def _apply_request(self, entry: e.Requested | e.Decided) -> None:
        if isinstance(entry, e.Requested):
            self._waiting_since = self._waiting_since or entry.at
            self.requests[entry.request.request_id] = entry.request
            self.transcript.calls[entry.request.call].ask(entry.request, entry.at)
            return
        request, call = self.requests.pop(entry.request_id), self.transcript.calls[entry.call]
        call.decide(request, entry)
        if not self.requests and self._waiting_since:
            self.waited_seconds += (entry.at - self._waiting_since).total_seconds()
            self._waiting_since = None
        if request.kind == "plan" and entry.decision in ("approve", "revise", "deny"):
            self.plan = "approved" if entry.decision == "approve" else None
            self.approved_plan = request.text if self.plan else None
        self._remember(entry.remember)
        if entry.decision == "deny":
            self.denials |= dict.fromkeys(call.keys, entry.reason or "")


def _user_message(text: str, files: tuple[Media, ...]) -> UserMessage:
    return UserMessage(
        text="\n\n".join([text, *(each.in_words() for each in files if each.text is not None)]),
        images=tuple(each for each in files if each.is_image),
        documents=tuple(each for each in files if each.is_pdf),
    )
