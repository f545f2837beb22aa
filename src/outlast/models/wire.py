"""What a wire format provides, and the encoding that the formats share."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import JsonValue
from pydantic_core import PydanticSerializationError, from_json, to_json

from outlast.core.messages import AssistantMessage, Call, Prompt, ToolSpec
from outlast.core.text import scrub, scrub_json

from .draft import Draft

Json = dict[str, Any]

EMPTY = "(empty)"
"""Stands for a message with no text, which several vendors refuse."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Target:
    """Whom a request is for. `origin` names the server: echoes go back only there, and it keys the caches."""

    model: str
    origin: str
    limit: int | None
    limit_field: str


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
    """A wire format. `body` returns the request in pieces, most of them cached on the messages."""

    url: Callable[[str], str]
    headers: Callable[[str], dict[str, str]]
    body: Callable[[Prompt, Target], list[bytes]]
    reader: Callable[[Draft], Reader]


def encode(value: object) -> bytes:
    try:
        return to_json(value)
    except (PydanticSerializationError, UnicodeEncodeError):
        return to_json(scrub_json(value))


def open_object(fields: Json) -> bytes:
    """A JSON object without its closing brace, so that encoded fields can follow."""
    return encode(fields)[:-1]


def tools_field(tools: Sequence[ToolSpec], key: str, shape: Callable[[ToolSpec], Json]) -> bytes:
    for tool in tools:
        if key not in tool.wire:
            tool.wire[key] = encode(shape(tool))
    return b',"tools":[%b]' % b",".join(tool.wire[key] for tool in tools)


def replayed_arguments(call: Call) -> str:
    """The arguments as a JSON object. Vendors parse past calls, and refuse a request with a malformed one."""
    text = scrub(call.arguments).strip() or "{}"
    try:
        if isinstance(from_json(text, allow_inf_nan=False), dict):
            return text
    except ValueError:
        pass
    return encode({"invalid_arguments": text}).decode()


def replayed_name(call: Call) -> str:
    """A name that vendors accept, even where the model made one up."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", call.name[:64]) or "unnamed"


def echo_for(message: AssistantMessage, origin: str) -> Any:
    return message.echo.data if message.echo and message.echo.vendor == origin else None


def first_count(counts: Iterable[object]) -> int:
    """The first token count above zero. Vendors send nulls and zeros for those that they do not keep."""
    return next((int(count) for count in counts if isinstance(count, int | float) and count > 0), 0)
