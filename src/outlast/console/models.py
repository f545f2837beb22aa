"""What the API takes and gives."""

import json
from datetime import datetime
from typing import Any, Literal

from pydantic import ConfigDict, Field, JsonValue, computed_field, model_validator

from outlast.base.media import Attachment
from outlast.base.records import InputModel, Record
from outlast.client.queued import Queued
from outlast.core.log.entries import Decided, Stopping, read_entry
from outlast.core.policy.approvers import in_words
from outlast.core.policy.policy import Policy
from outlast.core.protocol.chat import Message
from outlast.core.protocol.outcomes import RunResult, Summary
from outlast.core.protocol.requests import Choice, Request
from outlast.core.spending.budget import Budget
from outlast.presentation import Display, describe_ending, describe_entry, who_cancelled
from outlast.store import Health, RunInfo, Used

from .access import Role

Ending = Literal["done", "budget_exhausted", "stuck", "cancelled", "failed"]
Status = Literal["working", "waiting", "retrying", "sleeping", "stalled", "paused", "no_worker", Ending]


class Problem(Record):
    """The body of every error."""

    error: str


class _Live(Record):
    temporal_up: bool = Field(description="When false, this is what the store last heard.")


class Me(_Live):
    """`labels` limit what this person sees. `task_queue` is where new runs go."""

    name: str
    signed_in_by: Literal["token", "proxy"]
    role: Role
    roles: tuple[str, ...]
    labels: dict[str, str]
    label_keys: tuple[str, ...] = Field(description="The further labels that a limited caller may set.")
    agents: tuple[str, ...] | None = Field(description="Those that the caller may run. Null: all.")
    sets_budget: bool
    temporal_ui: str | None
    task_queue: str


class Refusal(Record):
    """A signal that changed nothing, and why. `seq` is its entry's."""

    seq: int
    signal: str
    reason: str
    by: str | None = None
    request_id: str | None = None
    decision: Choice | None = None
    arguments: dict[str, JsonValue] | None = None
    text: str | None = None


_QUEUED = "What waits for a worker, in the order that it will count. Null: Temporal has not said."


class ShownRequest(Request):
    """A request, with the id, agent, task and labels of its root run.

    When `truncated`, something was capped, and `/api/requests/{id}` has it whole.
    """

    root_id: str
    agent: str
    task: str
    labels: dict[str, str]
    asking_agent: str = Field(description="The agent of `run_id`, which may be a sub-agent.")
    decisions: tuple[Choice, ...]
    suggested_rules: list[str] = Field(description="To send as `remember` with an approval.")
    decided: Decided | None = Field(default=None, description="Null while it is open.")
    cannot_decide: str | None = Field(description="Why the caller has no say in it, if they have none.")
    waits_for_me: bool = Field(description="Whether the caller's approval would count.")
    queued: list[Queued] | None = Field(default=None, description=_QUEUED)
    refused: list[Refusal] = Field(default=[], description="Decisions that did not count. Not in lists.")
    replaced_by: str | None = Field(default=None, description="The request that an edit opened in its place.")

    @computed_field(description="`needs` in words.")
    def needs_display(self) -> str:
        return in_words(self.needs)

    @computed_field(description="`decided` in words.")
    def decided_display(self) -> Display | None:
        return describe_entry(self.decided).replace(text="", code="") if self.decided else None


class Inbox(_Live):
    """`next` is the `cursor` of the following page."""

    requests: list[ShownRequest]
    total: int
    next: str | None


class ShownRun(RunInfo):
    """A line in the list of runs. `task` is its first 300 characters."""

    status: Status
    why: str | None = Field(description="Why it is retrying or stalled, or has no worker.")
    worker: bool | None = Field(description="Whether a worker polls its task queue. Null: ended or unknown.")
    display: Display = Field(description="`status` in words.")
    actions: list[str] = Field(
        description="The routes below the run's own that it offers now, such as `fork`."
    )


class RunPage(_Live):
    """`next` is the `cursor` of the following page."""

    runs: list[ShownRun]
    next: str | None


class RunDetail(_Live):
    """`budget` and `used` are of the current segment. `tree` has the root, then its sub-agents by age."""

    info: ShownRun
    task: str
    budget: Budget | None
    used: Used
    deadline_at: datetime | None
    result: RunResult | None
    summary: Summary | None
    cancelled: Stopping | None = Field(description="Who cancelled it, or the run above it, and why.")
    requests: list[ShownRequest]
    tree: list[ShownRun]
    temporal_url: str | None
    queued: list[Queued] | None = Field(description=_QUEUED)
    refused: list[Refusal] = Field(description="The latest signals that changed nothing.")
    checkpoint: int | None = Field(
        description="The `seq` of its last checkpoint. With one, it has a `/diff`."
    )

    @computed_field(description="`result` in words.")
    def result_display(self) -> Display | None:
        if self.result is None:
            return None
        shown = describe_ending(self.result)
        return shown.replace(text=f"{who_cancelled(self.cancelled)}\n{shown.text}".strip())


class ShownEntry(Record):
    """An entry, with the further fields of its `kind`. When `capped`, `/entries/{seq}` has it whole."""

    model_config = ConfigDict(extra="allow")

    seq: int
    at: datetime
    turn: int
    kind: str
    capped: bool = False
    display: Display

    @model_validator(mode="before")
    @classmethod
    def _describe(cls, entry: dict[str, Any]) -> dict[str, Any]:
        return (
            entry
            if "display" in entry
            else {**entry, "display": describe_entry(read_entry(json.dumps(entry)))}
        )


class EntryPage(Record):
    """In order of `seq`. `more` says whether others lie beyond, in the direction that was asked for."""

    entries: list[ShownEntry]
    more: bool


class HealthReport(Record):
    groups: list[Health]


class Sent(Record):
    run_id: str


class SentMessage(Sent):
    message_id: str


class MessagePage(Record):
    """Oldest first. `next` is the `before` of the page that comes before this one."""

    messages: list[Message]
    next: str | None


class _Body(InputModel):
    # FastAPI takes a model's schema when a route is declared.
    model_config = ConfigDict(defer_build=False)


class Deciding(_Body):
    """`arguments` replaces the model's, `remember` has rules to allow, and `text` answers or revises."""

    decision: Choice
    reason: str | None = None
    arguments: dict[str, JsonValue] | None = None
    remember: list[str] | None = None
    text: str | None = None


class Signalling(_Body):
    reason: str | None = None


class Steering(_Body):
    text: str


class Saying(_Body):
    """A run takes each `message_id` once. `budget` applies if the message starts or resumes it."""

    text: str = Field(pattern=r"\S")
    message_id: str | None = Field(default=None, min_length=1)
    attachments: tuple[Attachment, ...] = ()
    budget: Budget | None = None
    policy: Policy | None = None
    context: JsonValue = None


class Sending(Saying):
    agent: str
    id: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)


class Resuming(_Body):
    """`task` is a next message."""

    task: str | None = None
    budget: Budget | None = None
    policy: Policy | None = None


class _New(Resuming):
    id: str | None = None
    labels: dict[str, str] = Field(default_factory=dict)


class Forking(_New):
    """`turn` is the last turn to keep. Unset: the latest."""

    turn: int | None = Field(default=None, ge=0)


class Starting(_New):
    agent: str
    task: str
    context: JsonValue = None
