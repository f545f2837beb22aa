"""What a model sees and says, in no provider's format."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field, JsonValue

from outlast.base.media import Media
from outlast.base.records import Record, empty
from outlast.core.spending.usage import Prices, Usage

_FRAMING_BYTES = 24
# Vendors scale an image down to about 1,600 tokens.
_IMAGE_BYTES = 4800
# They read a PDF's page both as text and as an image.
_PAGE_BYTES = 7500


class Call(Record):
    """A tool call. `arguments` is the text that the model wrote, which may not be JSON."""

    id: str
    name: str
    arguments: str


class Echo(Record):
    """Parts of a reply, such as signed reasoning, that go back unchanged to the vendor that made them."""

    vendor: str
    data: JsonValue


class _Message(Record):
    @cached_property
    def wire(self) -> dict[str, bytes]:
        """Providers keep their encoding of the message here, so that a long run encodes it once."""
        return {}


class UserMessage(_Message):
    role: Literal["user"] = "user"
    text: str
    origin: Literal["task", "person", "runtime", "summary"] = "person"
    images: tuple[Media, ...] = ()
    documents: tuple[Media, ...] = ()


class AssistantMessage(_Message):
    role: Literal["assistant"] = "assistant"
    text: str = ""
    calls: tuple[Call, ...] = ()
    echo: Echo | None = None


class ResultMessage(_Message):
    """`source` is the entry that has it whole. `read` is the same for results that one read gave.

    `loads` names the tools that it added to the prompt's `tools`.
    """

    role: Literal["tool"] = "tool"
    call_id: str
    text: str
    is_error: bool = False
    source: int = 0
    read: str | None = None
    loads: tuple[str, ...] = Field(default=(), exclude_if=empty)
    images: tuple[Media, ...] = ()
    documents: tuple[Media, ...] = ()


Message = Annotated[UserMessage | AssistantMessage | ResultMessage, Field(discriminator="role")]


def size_of(messages: Iterable[Message]) -> int:
    """About how many bytes the messages add to a prompt."""
    size = 0
    for message in messages:
        size += _FRAMING_BYTES + len(message.text.encode())
        if isinstance(message, AssistantMessage):
            size += sum(_FRAMING_BYTES * 2 + len(c.name) + len(c.arguments.encode()) for c in message.calls)
        else:
            size += _IMAGE_BYTES * len(message.images) + sum(
                _PAGE_BYTES * pdf.pages for pdf in message.documents
            )
    return size


class ToolSpec(_Message):
    """A tool as the model sees it. `parameters` is a JSON schema."""

    name: str
    description: str
    parameters: dict[str, JsonValue]

    @cached_property
    def as_json(self) -> str:
        return self.model_dump_json()

    @property
    def size(self) -> int:
        return len(self.as_json)


@dataclass(frozen=True, slots=True, kw_only=True)
class Prompt:
    """One model call. Each call in `messages` is followed by its result, before any other message.

    Attributes:
        max_output_tokens: The longest reply allowed. None means as long as the model can write.
        output_schema: The JSON schema that a reply without calls must fit. The instructions state it too.
        schema_over_tools: What to send where a server cannot take both the schema and the tools.
        loads_tools: Whether a search can add to `tools` in later calls.
    """

    instructions: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    forbid_tools: bool = False
    max_output_tokens: int | None = None
    output_schema: dict[str, JsonValue] | None = None
    schema_over_tools: bool = False
    loads_tools: bool = False


Stop = Literal["end", "tool_use", "max_tokens", "refusal"]


class Reply(Record):
    """A whole reply. `stop_reason` is the provider's own word; `usage` is None when it reported none.

    `prices` replaces the model's for this reply's bill, as when it was served on another tier.
    """

    text: str = ""
    calls: tuple[Call, ...] = ()
    usage: Usage | None = None
    stop: Stop = "end"
    stop_reason: str | None = None
    refusal: str | None = None
    prices: Prices | None = Field(default=None, exclude=True)
    echo: Echo | None = None

    @property
    def whole(self) -> bool:
        """Neither cut off nor empty."""
        return self.stop == "refusal" or (self.stop != "max_tokens" and bool(self.calls or self.text.strip()))
