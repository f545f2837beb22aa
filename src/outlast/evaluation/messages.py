"""What people said in a recorded run, and when each message is to be given again."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic import JsonValue

from outlast.base.media import Media
from outlast.core.log import entries as e
from outlast.core.policy.policy import Policy
from outlast.core.spending.budget import Budget

from .recording import Recording

When = Literal["ended", "waits"] | int


@dataclass(frozen=True, slots=True, kw_only=True)
class Said:
    """A message. One with no text is a resume.

    Attributes:
        when: It comes once the run has `ended`, when it `waits`, or during that turn of its segment.
            Whichever it is, it comes no later than the ending.
        sent: It came by `send`, and not as a plain start or steering.
        answers: It answered an open question.
        after_done: It resumed a run that was done.
    """

    text: str
    at: datetime
    when: When
    sent: bool
    attachments: tuple[Media, ...]
    context: JsonValue
    policy: Policy | None
    budget: Budget | None
    answers: bool = False
    after_done: bool = False

    def joined(self, other: "Said") -> "Said":
        """Both, for messages that reached the model together as a segment began."""
        return replace(
            self,
            text="\n\n".join(filter(None, [self.text, other.text])),
            attachments=self.attachments + other.attachments,
            context=self.context if other.context is None else other.context,
            policy=self.policy or other.policy,
        )


def messages_of(recording: Recording) -> list[Said]:
    """Those that reached the model, or that a hook blocked, in order."""
    found, unheard, requests = list[Said](), list[Said](), set[str]()
    turns, ended = 0, None
    for entry in recording.entries:
        match entry:
            case e.Started() if ended or not found:
                done = ended is not None and ended.result.outcome.kind == "done"
                found.append(replace(_opening(entry), after_done=done))
                turns, ended = 0, None
            case e.Started():
                # A fork, from a turn in the middle of its source. The new run has one budget for both.
                said = replace(_opening(entry), when=turns, sent=False)
                at = max(at for at, each in enumerate(found) if each.when == "ended")
                budget = entry.budget.replace(turns=entry.budget.turns and entry.budget.turns + turns)
                found[at] = replace(found[at], budget=budget.replace(deadline=None))
                if said.text:
                    found.append(said if turns else found.pop().joined(said))
            case e.Replied(purpose="turn"):
                turns += 1
            case e.Requested():
                requests.add(entry.request.request_id)
            case e.Decided():
                requests.discard(entry.request_id)
            case e.Steered():
                unheard.append(_steering(entry, waits=bool(requests) or entry.answers))
            case e.Heard():
                for said in unheard:
                    when: When = "waits" if said.when == "waits" or entry.defers else turns
                    found.append(replace(said, when=when) if turns else found.pop().joined(said))
                unheard = []
            case e.Ended():
                ended = entry
    return found


def _opening(entry: e.Started) -> Said:
    budget = entry.asked_budget
    return Said(
        text=entry.task,
        at=entry.at,
        when="ended",
        sent=entry.message_id is not None,
        attachments=(*entry.images, *entry.attachments),
        context=entry.context,
        policy=entry.policy and entry.policy.replace(request_timeout=None),
        # A time that was set for the recorded run has passed.
        budget=budget.replace(deadline=None) if isinstance(budget.deadline, datetime) else budget,
    )


def _steering(entry: e.Steered, *, waits: bool) -> Said:
    return Said(
        text=entry.text,
        at=entry.at,
        when="waits" if waits else 0,
        sent=entry.message_id is not None,
        attachments=entry.attachments,
        context=entry.context,
        policy=entry.policy and entry.policy.replace(request_timeout=None),
        budget=None,
        answers=entry.answers,
    )
