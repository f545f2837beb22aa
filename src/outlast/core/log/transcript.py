"""What the model sees of a run."""

import json
import math
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip, digest, head_and_tail
from outlast.core.context.compaction import Cut
from outlast.core.context.messages import AssistantMessage, Call, Message, ResultMessage, UserMessage, size_of
from outlast.core.context.results import IN_DOUBT, MAX_RESULT, mark_as_data
from outlast.core.guards.rounds import Seen
from outlast.core.policy.approvers import Approval, Approver, still_needed
from outlast.core.policy.rules import Subject
from outlast.core.protocol.requests import Request
from outlast.core.replies.calls import call_key, read_arguments

from .entries import Approved, CallJudged, Decided, Dispatched, LateResult, Returned, Sleeping, Spawned, Woken

BYTES_A_TOKEN = 3
NOTICE = "[Notice from the runtime]"
_MAX_LABEL = 400


@dataclass(slots=True)
class OpenCall:
    """A call of the turn in progress, or a deferred one.

    Attributes:
        agent, context: The run's when it was made. They stay with it through a hand-off or a new context.
        deferred: Once the model has gone on without its result, the number of its turn's first call.
        arguments: What will run: the model's, or a person's edit.
        approved: The subjects that a person approved.
        may_send: Whether that person knew that the run's data was at risk.
        running: The dispatch whose result has not come back.
        deaths: How many dispatches before that one never reported.
        required: Who had to approve it.
        approvers: Who has approved its latest request.
        approved_by: The names of all who let it run.
        inherited: The denials that its sub-agent began with.
        diffed, versions: The files that its diff was made from, and the same after the run's own changes.
        asked_at: When a person was last asked about it.
    """

    number: int
    call: Call
    arguments: str
    agent: str = ""
    context: JsonValue = None
    deferred: int = 0
    gated: CallJudged | None = None
    request: Request | None = None
    approved: tuple[Subject, ...] | None = None
    required: tuple[Approval, ...] = ()
    approvers: list[Approver] = field(default_factory=list)
    approved_by: tuple[str, ...] = ()
    inherited: frozenset[str] = frozenset()
    diffed: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    may_send: bool = False
    running: Dispatched | None = None
    dispatched: bool = False
    untrusted: bool = False
    sleeping: Sleeping | None = None
    spawned: Spawned | None = None
    late_result: LateResult | None = None
    woken: Woken | None = None
    deaths: int = 0
    asked_at: datetime | None = None
    result: Returned | None = None

    @property
    def in_doubt(self) -> bool:
        """It began, has no result, and is not safe to run again."""
        return self.running is not None and not self.running.repeatable

    @property
    def keys(self) -> set[str]:
        """What it is known by: as it runs, and as the model wrote it if a person edited that."""
        return {call_key(self.call.name, arguments) for arguments in {self.arguments, self.call.arguments}}

    @property
    def label(self) -> str:
        return f"call {self.number}, {clip(self.call.name, 80)} {clip(self.arguments, _MAX_LABEL)}"

    def ask(self, request: Request, at: datetime) -> None:
        self.request, self.asked_at, self.approvers = request, at, []
        if request.kind != "recovery":
            self.required, self.diffed = request.required, request.versions
            self.versions = dict(request.versions)

    def count(self, request: Request, entry: Approved) -> Request:
        """The request, with one more approval."""
        self.approvers.append(Approver(by=entry.by or "", roles=entry.roles))
        names = tuple(each.by for each in self.approvers)
        self.request = request.replace(
            needs=still_needed(request.required, self.approvers), approved_by=names
        )
        return self.request

    def decide(self, request: Request, entry: Decided) -> None:
        self.request = None
        if entry.arguments is not None:
            self.arguments = json.dumps(entry.arguments, separators=(",", ":"), ensure_ascii=False)
            self.approvers = []
            self.required = entry.required
            self.gated = self.gated and self.gated.replace(ask_if=entry.ask_if)
        if entry.decision in ("approve", "retry") and entry.by:
            self.approvers.append(Approver(by=entry.by, roles=entry.roles))
            self.approved_by = tuple(
                dict.fromkeys([*self.approved_by, *(each.by for each in self.approvers)])
            )
        if entry.decision == "retry":
            self.running = self.late_result = None
        elif entry.decision == "approve":
            self.approved = request.subjects if entry.subjects is None else entry.subjects
            self.may_send = request.interlock

    def seen(self) -> Seen:
        """The call as the guards keep it."""
        subjects = self.gated.subjects if self.gated else ()
        try:
            arguments = read_arguments(self.arguments)
            spelled, target = canonical(arguments), " ".join(sorted(map(canonical, arguments.values())))
        except InvalidInput:
            spelled = target = self.arguments
        if [subject.act for subject in subjects] == ["read"]:
            target = canonical(subjects[0].target)
        return Seen(
            tool=clip(self.call.name, 80),
            arguments=digest(spelled),
            target=digest(target or self.call.name),
            label=clip(target or self.call.name, 120),
            result=self.result.digest() if self.result else "",
            ran=self.dispatched,
            failed=self.result is None or self.result.status != "ok",
            command=any(subject.act == "exec" for subject in subjects),
        )

    def message(self) -> ResultMessage:
        if self.deferred and not self.result:
            text = f"No result yet. This is call {self.number}, and a notice will give its result."
            return ResultMessage(call_id=self.call.id, text=text)
        if (result := self.result) is None:
            text = f"The run was stopped while this call was running. {IN_DOUBT}"
            return ResultMessage(call_id=self.call.id, text=text, is_error=True)
        text, status = result.text, result.status
        if self.untrusted and status in ("ok", "error"):
            text = mark_as_data(text)
        if status in ("error", "invalid"):
            # Most wire formats have no flag for an error, so the text says it.
            text = f"Error: {text}"
        if self.arguments != self.call.arguments:
            edit = head_and_tail(self.arguments, MAX_RESULT)
            text = f"[A person edited this call's arguments to: {edit}]\n{text}"
        reads = status == "ok" and self.gated is not None and self.gated.read_only
        read = digest(self.call.name, self.arguments) if reads else None
        return ResultMessage(
            call_id=self.call.id,
            text=text,
            is_error=status != "ok",
            source=result.seq,
            read=read,
            loads=result.loads,
            images=tuple(each for each in result.shown_media if each.is_image),
            documents=tuple(each for each in result.shown_media if each.is_pdf),
        )

    def late_message(self) -> UserMessage:
        """A deferred call's result. It goes in a user's message, but must not pass for a person's words."""
        result = self.message()
        text = result.text if self.untrusted or not self.dispatched else mark_as_data(result.text)
        return UserMessage(
            text=f"{NOTICE} The result of {self.label}:\n{text}",
            origin="runtime",
            images=result.images,
            documents=result.documents,
        )


@dataclass(slots=True)
class Transcript:
    """Every call is followed by its result, in call order, whenever `view` is taken.

    Results arrive in any order and other messages may arrive among them, so both wait outside
    `messages` until the round is whole.

    Attributes:
        round: The calls of the turn in progress.
        calls: Those, and the deferred calls that have no result yet.
        arrived: The results of deferred calls, until the model is told.
    """

    messages: list[Message] = field(default_factory=list)
    round: dict[int, OpenCall] = field(default_factory=dict)
    calls: dict[int, OpenCall] = field(default_factory=dict)
    arrived: list[UserMessage] = field(default_factory=list)
    size: int = 0
    _after_round: list[Message] = field(default_factory=list)
    _measured: tuple[int, int] | None = None

    def add(self, *messages: Message) -> None:
        if self.round:
            self._after_round.extend(messages)
        else:
            self.messages.extend(messages)
            self.size += size_of(messages)

    def open_round(
        self, message: AssistantMessage, first: int, agent: str = "", context: JsonValue = None
    ) -> None:
        self.add(message)
        self.round = {
            n: OpenCall(n, call, call.arguments, agent, context)
            for n, call in enumerate(message.calls, first)
        }
        self.calls |= self.round

    def answer(self, result: Returned) -> list[OpenCall]:
        """Take a call's result, and return the round if that completes it."""
        (call := self.calls[result.call]).result = result
        if call.deferred:
            del self.calls[call.number]
            self.arrived += [] if result.withdrawn else [call.late_message()]
        elif all(each.result for each in reversed(self.round.values())):
            return self._close_round()
        return []

    def defer(self) -> None:
        """Close the round, with a stand-in for each result that is missing."""
        for call in self.round.values():
            call.deferred = 0 if call.result else next(iter(self.round))
        self._close_round()

    def _close_round(self) -> list[OpenCall]:
        finished, rest = list(self.round.values()), self._rest()
        self.calls = {number: call for number, call in self.calls.items() if call.deferred}
        self.round, self._after_round = {}, []
        self.add(*rest)
        return finished

    def unfinished(self) -> list[OpenCall]:
        return [call for call in self.calls.values() if call.result is None]

    def view(self) -> list[Message]:
        return [*self.messages, *self._rest()]

    def compact(self, cut: Cut, summary: str, tokens: int) -> None:
        self.messages = cut.apply(self.messages, summary)
        self.size = size_of(self.messages)
        self.measured(tokens)

    def measured(self, tokens: int) -> None:
        """The messages so far, with instructions and tools, come to this many tokens."""
        self._measured = (tokens, self.size)

    def view_size(self) -> int:
        return self.size + size_of(self._rest())

    def tokens(self, preamble_bytes: int, bytes_a_token: float = BYTES_A_TOKEN) -> int:
        """The size of the next prompt: the last one reported, plus an estimate of what was added."""
        tokens, size = self._measured or (0, -preamble_bytes)
        return tokens + math.ceil((self.view_size() - size) / bytes_a_token)

    def growth(self) -> int:
        """The tokens added since the last call, as a guess at what the next round will add."""
        return (self.size - self._measured[1]) // BYTES_A_TOKEN if self._measured else 0

    def _rest(self) -> list[Message]:
        return [*(call.message() for call in self.round.values()), *self._after_round]
