"""The signals that a run takes: their payloads, and the methods that send them."""

from pydantic import Field, JsonValue

from outlast.base.limits import MAX_TEXT
from outlast.base.records import InputModel, Record
from outlast.core.policy.policy import Rules

from .inputs import RunInput
from .requests import Choice


class Signed(InputModel):
    """The payload of `cancel`, `pause` and `unpause`. `via` is the door that it came through."""

    by: str | None = Field(default=None, max_length=200)
    reason: str | None = Field(default=None, max_length=10_000)
    via: str = Field(default="temporal", max_length=40)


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
    arguments: dict[str, JsonValue] | None = None
    remember: Rules = Field(default=(), max_length=100)
    text: str | None = None


class Ack(Record):
    """Whether a decision won, and why not.

    `queued` means that no worker answered in time. Temporal keeps the decision for the next one.
    """

    accepted: bool
    reason: str | None = None
    queued: bool = Field(default=False, exclude_if=lambda queued: not queued)


SIGNALS: dict[str, type[Signed]] = {
    "decide": Decision,
    "steer": Steer,
    "cancel": Signed,
    "pause": Signed,
    "unpause": Signed,
    "wake": Signed,
}
