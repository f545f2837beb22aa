"""What a wire format provides, and the encoding that the formats share."""

import base64
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, from_json, to_json

from outlast.base.media import Media
from outlast.base.text import scrub, scrub_json
from outlast.core.context.messages import AssistantMessage, Call, Message, Prompt, ToolSpec
from outlast.models.facts import Facts
from outlast.models.settings import ModelSettings

from .dialects import Dialect
from .dialects import Json as Json
from .draft import Draft
from .schemas import openai_format, tool_parameters

CACHE_MARKER = {"cache_control": {"type": "ephemeral"}}

EMPTY = "(empty)"
"""Stands for a message with no text, which several vendors refuse."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Whom a request is for. `output_format` is the answer's schema in the wire's form, if it is sent."""

    model: str
    server: str
    limit: int | None
    dialect: Dialect
    settings: ModelSettings
    facts: Facts
    output_format: Json | None = None

    @property
    def effort(self) -> str | None:
        """A model that always thinks refuses the efforts below "low"."""
        effort = self.settings.reasoning_effort
        return "low" if effort in ("none", "minimal") and self.facts.thinking_off is None else effort

    @property
    def maker(self) -> str:
        return self.model.removeprefix("~").partition("/")[0]

    @property
    def origin(self) -> str:
        """Echoes go back only here."""
        return f"{self.server}/{self.maker}" if self.dialect.routes else self.server

    def echo(self, message: AssistantMessage) -> Any:
        """What goes back with the message, or None."""
        echo = message.echo
        return echo.data if echo and echo.vendor == self.origin and self.facts.takes_echoes else None

    def open(self, fields: Json) -> bytes:
        """The start of a request: what every wire sends, then these fields, then the user's own."""
        head: Json = {"model": self.model, "stream": True}
        if self.limit:
            head[self.dialect.limit_field] = self.limit
        if self.settings.temperature is not None:
            head["temperature"] = self.settings.temperature
        return open_object(_patched(head | fields, self.settings.body))

    def call_id(self, call_id: str, salt: int) -> str:
        """An id that this vendor takes, for a call that another vendor's model may have made."""
        if not salt and re.fullmatch(self.dialect.call_id, call_id):
            return call_id
        return base64.b32encode(hashlib.sha256(encode([salt, call_id])).digest()).decode()[:9]


def _patched(fields: Json, patch: Json) -> Json:
    """Objects are merged, and a null removes a field."""
    merged = dict(fields)
    for name, value in patch.items():
        if value is None:
            merged.pop(name, None)
        elif isinstance(value, dict) and isinstance(merged.get(name), dict):
            merged[name] = _patched(merged[name], value)
        else:
            merged[name] = value
    return merged


def salted(messages: Iterable[Message], target: Target) -> Iterator[tuple[Message, int, str]]:
    """Each message with the salt for its call ids, and the key of its cached encoding.

    Some servers number their calls afresh in each turn, and others refuse an id that comes twice.
    A salt depends only on earlier messages, so that each request still extends the one before.
    """
    seen: set[str] = set()
    repeats = salt = 0
    key = origin = target.origin if target.facts.takes_echoes else f"{target.origin} no echoes"
    for message in messages:
        if message.role == "assistant":
            expected = len(seen) + len(message.calls)
            seen.update([call.id for call in message.calls])
            if len(seen) < expected:
                salt = repeats = repeats + 1
                key = f"{origin} {salt}"
            else:
                salt, key = 0, origin
        yield message, salt, origin if message.role == "user" else key


class Reader(Protocol):
    """Turns one reply into a `Draft`."""

    def event(self, event: Json) -> None:
        """Take one event of a stream."""

    def whole(self, body: Json) -> None:
        """Take a reply from a server that does not stream."""

    def finish(self) -> JsonValue:
        """End the reply, and return what must go back with it in later requests, or None."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Wire:
    """A wire format. `body` returns the request in pieces, most of them cached on the messages.

    `output_format` puts an answer's schema in the wire's form, and `beta` names what `anthropic-beta` needs.
    """

    url: Callable[[str], str]
    headers: Callable[[str], dict[str, str]]
    body: Callable[[Prompt, Target], list[bytes]]
    reader: Callable[[Draft], Reader]
    output_format: Callable[[bytes, Facts], Json | None] = lambda schema, facts: openai_format(
        schema, facts.object_root
    )
    beta: Callable[[Target], str | None] = lambda target: None


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(scrub_json(value))


def bearer(key: str) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def data_url(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.base64}"


def file_name(document: Media) -> str:
    return document.name or "document.pdf"


def file_fields(document: Media) -> Json:
    """OpenAI tells a file's type by the end of its name."""
    name = file_name(document)
    return {"filename": name if name.endswith(".pdf") else f"{name}.pdf", "file_data": data_url(document)}


def open_object(fields: Json) -> bytes:
    """A JSON object without its closing brace, so that encoded fields can follow."""
    return encode(fields)[:-1]


def loaded_late(prompt: Prompt, target: Target) -> dict[str, ToolSpec]:
    """The tools that can be declared at the result that loaded them, which keeps the cached prefix."""
    if not (prompt.loads_tools and target.facts.loads_tools):
        return {}
    names = {name for message in prompt.messages if message.role == "tool" for name in message.loads}
    return {tool.name: tool for tool in prompt.tools if tool.name in names}


def loaded_by(message: Message, late: Mapping[str, ToolSpec]) -> list[ToolSpec]:
    return [late[name] for name in message.loads if name in late] if message.role == "tool" else []


def tools_field(tools: Sequence[ToolSpec], key: str, shape: Callable[[Json], Json]) -> bytes:
    """`shape` puts a tool's name, description and parameters in the wire's form. No tools make no field."""
    for tool in tools:
        if key not in tool.wire:
            about = {"name": tool.name, "description": tool.description}
            tool.wire[key] = encode(shape(about | {"parameters": tool_parameters(tool.parameters)}))
    return b',"tools":[%b]' % b",".join(tool.wire[key] for tool in tools) if tools else b""


def replayed(call: Call) -> dict[str, str]:
    """A past call, with a valid name and a JSON object as its arguments. Vendors refuse any other."""
    name = re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"
    text = scrub(call.arguments).strip() or "{}"
    with suppress(ValueError):
        if isinstance(from_json(text, allow_inf_nan=False), dict):
            return {"name": name, "arguments": text}
    return {"name": name, "arguments": encode({"invalid_arguments": text}).decode()}


def first_count(*counts: object) -> int:
    """The first token count above zero. Vendors send nulls and zeros for those that they do not keep."""
    return next((int(count) for count in counts if isinstance(count, int | float) and count > 0), 0)
