"""What a caller starts a run with."""

from collections.abc import Mapping
from typing import Annotated, Any, Self, TypedDict, TypeVar

from pydantic import Field, JsonValue, StringConstraints, field_validator, model_validator

from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_NESTING, MAX_TEXT, too_deep
from outlast.base.media import MAX_SHOWN, Attachment, Image
from outlast.base.records import InputModel, empty
from outlast.core.policy.policy import Policy
from outlast.core.spending.budget import Budget

from .chat import MAX_HISTORY, Message

MAX_RUN_ID = 200

T = TypeVar("T", bound=InputModel)

Label = Annotated[str, StringConstraints(max_length=200, pattern=r"^[^\x00]*$")]


class RunOptions(TypedDict, total=False):
    """The keywords that every way of starting a run takes. `Runs.start` describes them."""

    budget: Budget | None
    policy: Policy | None
    context: Any
    labels: Mapping[str, str] | None


class Fork(InputModel):
    """`turn` is the last turn to keep. Unset: the latest."""

    run_id: Label
    turn: int | None = Field(default=None, ge=0, strict=True)


class RunInput(InputModel):
    """The input of the `AgentRun` workflow.

    Attributes:
        message_id: Start the run or resume it, as the case needs, unless it has had this message.
        by: Who sent that message.
        history: What was said before the task. Only a new run takes it.
        store: The id of the store that the caller reads.
        overrides: The fields that the caller's copy of the agent changes.
    """

    agent: Label = ""
    task: str = Field(default="", max_length=MAX_TEXT)
    images: tuple[Image, ...] = Field(default=(), max_length=MAX_SHOWN)
    attachments: tuple[Attachment, ...] = Field(default=(), max_length=MAX_SHOWN)
    history: tuple[Message, ...] = Field(default=(), max_length=MAX_HISTORY, exclude_if=empty)
    budget: Budget | None = None
    policy: Policy | None = None
    context: JsonValue = None
    labels: dict[Label, Label] | None = Field(default=None, max_length=50)
    resume: bool = False
    fork: Fork | None = None
    message_id: str | None = Field(default=None, min_length=1, max_length=200)
    by: str | None = Field(default=None, max_length=200, exclude_if=empty)
    store: str | None = None
    overrides: tuple[Label, ...] = Field(default=(), max_length=50, exclude_if=empty)

    @model_validator(mode="after")
    def _has_work(self) -> Self:
        if self.resume and self.fork:
            raise ValueError('give "resume" or "fork", not both.')
        if (self.images or self.attachments) and not self.task.strip():
            raise ValueError('"images" and "attachments" go with a task or a message.')
        if self.history and (self.resume or self.fork):
            raise ValueError('"history" goes only with a new run.')
        if self.resume or self.fork:
            return self
        if not self.agent:
            raise ValueError('"agent" is missing. Name the agent that should do the task.')
        if not self.task.strip():
            raise ValueError('"task" is empty. Say what the agent should do.')
        return self

    @field_validator("context")
    @classmethod
    def _shallow(cls, context: JsonValue) -> JsonValue:
        if too_deep(context):
            raise ValueError(f"it is nested more than {MAX_NESTING} deep")
        return context

    def check_fits(self, agent: str, context: JsonValue) -> None:
        """Refuse to go on with a run as another agent, or with another context unless this is a message."""
        if self.agent not in ("", agent):
            raise InvalidInput(f'The run belongs to agent "{agent}", not "{self.agent}".')
        if not self.message_id and self.context not in (None, context):
            raise InvalidInput("Only a message from `send` can change a run's context. Leave it out.")


class ChangedAgent(InvalidInput):
    def __init__(self, name: str, fields: list[str]) -> None:
        super().__init__(
            f'This copy of agent "{name}" changes its {" and ".join(fields)}, but a run uses the agent '
            "that the worker serves. Pass budget=, policy= or context= with the run, make the field a "
            "function of the context, or serve the copy under another name."
        )


class LabelChanged(InvalidInput):
    """It does not name the run's value, which may be another tenant's."""

    def __init__(self, key: str) -> None:
        super().__init__(
            f'The run has another value for the label "{key}", and a label never changes once set. '
            "Leave it out, or start a new run."
        )


def check_labels(has: Mapping[str, str], given: Mapping[str, str] | None) -> None:
    """A run and its forks may gain labels, and keep those that they have."""
    for key, value in (given or {}).items():
        if has.get(key, value) != value:
            raise LabelChanged(key)


def parse_keywords(kind: type[T], keywords: Mapping[str, object], what: str) -> T:
    """Validate a call's keywords. None leaves a field unset, and an unknown name is an error even so."""
    given = {
        name: value for name, value in keywords.items() if value is not None or name not in kind.model_fields
    }
    return kind.parse(given, what)


def check_run_id(run_id: str, limit: int = MAX_RUN_ID) -> None:
    if not run_id.strip() or len(run_id) > limit or not run_id.isprintable():
        raise InvalidInput(f"A run id is 1 to {limit} printable characters, not {run_id[:80]!r}.")
