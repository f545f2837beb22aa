"""A run's state, and what can be read from it. `folding` works it out from the entries."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import date, datetime
from typing import Literal

from pydantic import JsonValue

from outlast.base.text import head_and_tail
from outlast.core.context.file_versions import SeenFiles
from outlast.core.context.messages import UserMessage
from outlast.core.context.sandbox import SandboxState
from outlast.core.context.todo import TodoStep
from outlast.core.policy.policy import Policy
from outlast.core.policy.rules import Rule
from outlast.core.policy.taint import Taint
from outlast.core.protocol.lineage import Bounds, Lineage
from outlast.core.protocol.outcomes import Own, State
from outlast.core.protocol.requests import Request
from outlast.core.protocol.steps import Totals
from outlast.core.replies.calls import call_key
from outlast.core.spending.budget import Budget

from . import entries as e
from .checkpoints import Checkpoints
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
        prompt_parts: The digests of the instructions, tools and settings that are stored with it.
        models, versions: Those of its own model calls, in order of first use.
        windows: The context windows that overflows have shown, by model.
        denials: Why a person denied each call, until the next user message.
        interrupted: The calls whose effect the model was told is unknown.
        late: Those of them that have finished since, until the model is told.
        approved_plan: The plan that a person approved, word for word.
        today: The date that the model was last told.
        root_id: Its tree's root, once it has a parent or has had a sub-agent.
        forked_from: Its source, if it is a fork.
        copied: What that source had done before the fork.
        before_segment: `counts` and `waited_seconds` as the current segment began.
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
    prompt_parts: set[str] = field(default_factory=set)
    models: dict[str, None] = field(default_factory=dict)
    versions: dict[str, None] = field(default_factory=dict)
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
    forked_from: str | None = None
    waiting_since: datetime | None = None
    copied: Own = field(default_factory=Own)
    before_segment: tuple[Counter[str], float] = field(default_factory=lambda: (Counter(), 0))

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
    def own(self) -> Own:
        return Own(
            turns=self.turns - self.copied.turns,
            tools_called=self.counts["tools_called"] - self.copied.tools_called,
            usage=self.spend.usage - self.copied.usage if self.forked_from else self.spend.usage,
            cost_usd=self.spend.own_usd,
        )

    @property
    def in_segment(self) -> tuple[Counter[str], float]:
        """What the current segment has added to `counts` and to `waited_seconds`."""
        counts, waited = self.before_segment
        return self.counts - counts, self.waited_seconds - waited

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

    def narrow(self, bounds: Bounds) -> None:
        self.limits += [limit for limit in bounds.limits if limit not in self.limits]
        self.denials |= bounds.denials
        self.doubts.update(bounds.doubts)
        self.taint |= bounds.taint
        self.breach = self.breach or bounds.breach

    def remember(self, rules: Iterable[Rule]) -> None:
        self.remembered += [rule for rule in dict.fromkeys(rules) if rule not in self.remembered]

    def hear_person(self, message: UserMessage, at: datetime) -> None:
        self.effects.heard_at = at
        self.asked = head_and_tail(f"{self.asked}\n\n{message.text}".lstrip(), _MAX_ASKED)
        self.say(message)

    def notify(self, text: str) -> None:
        self.say(UserMessage(text=f"{NOTICE} {text}", origin="runtime"))

    def say(self, message: UserMessage) -> None:
        self.transcript.add(message)
        self.segment.answer = self.segment.checked = None
