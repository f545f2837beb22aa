"""The signals that a run takes, and their payloads. `signal_methods` has the methods that send them."""

from collections.abc import Iterable, Mapping
from typing import Any, TypedDict

from pydantic import Field, JsonValue

from outlast.base.limits import MAX_TEXT
from outlast.base.records import InputModel, Record, empty
from outlast.core.policy.approvers import Names
from outlast.core.policy.policy import Rules
from outlast.core.policy.rules import Rule

from .inputs import RunInput
from .requests import Choice
from .signal_methods import PLAIN_SIGNALS

# The metadata in which the embedded server's codec says when a payload was encrypted, in nanoseconds.
SENT_AT = "outlast-sent-at"


class Signed(InputModel):
    """The payload of a plain signal. `via` is the interface that sent it, such as `cli`.

    A run takes each `signal_id` once, and gives a repeat the first one's answer.
    """

    by: str | None = Field(default=None, max_length=200)
    reason: str | None = Field(default=None, max_length=10_000)
    via: str = Field(default="temporal", max_length=40)
    signal_id: str | None = Field(default=None, min_length=1, max_length=200)

    @property
    def has_text(self) -> bool:
        """Whether it has anything for an `on_input` hook."""
        return any(vars(self).get(name) for name in ("reason", "text", "arguments"))


class Steer(Signed):
    """One with a `message_id` is taken once, and resumes a run that ends before it can be heard.

    `input` is what would have started the run, had it not been running.
    """

    text: str = Field(pattern=r"\S", max_length=MAX_TEXT)
    message_id: str | None = Field(default=None, min_length=1, max_length=200)
    input: RunInput | None = None


class Decision(Signed):
    request_id: str = Field(max_length=200)
    decision: Choice
    roles: Names = ()
    arguments: dict[str, JsonValue] | None = None
    remember: Rules = Field(default=(), max_length=100)
    text: str | None = None


class DecisionDetails(TypedDict, total=False):
    """The keywords of `decide`.

    `roles` says what the decider is, `arguments` replaces the model's, and `remember` has rules to allow.
    """

    by: str | None
    roles: Iterable[str] | None
    reason: str | None
    arguments: Mapping[str, Any] | None
    remember: Iterable[str | Rule] | None
    text: str | None


class Ack(Record):
    """Whether a decision won, and why not.

    `queued` means that no worker answered in time. Temporal keeps the decision for the next one.
    `open_request` is set when the decision counted and the call still waits. It is a new id after an edit.
    """

    accepted: bool
    reason: str | None = None
    queued: bool = Field(default=False, exclude_if=empty)
    open_request: str | None = Field(default=None, exclude_if=empty)


SIGNALS: dict[str, type[Signed]] = dict.fromkeys(PLAIN_SIGNALS, Signed)
SIGNALS.update(decide=Decision, steer=Steer)
