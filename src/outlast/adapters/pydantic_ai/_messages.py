"""Outlast's messages as Pydantic AI's, and a reply's parts as an `Echo`."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from pydantic import JsonValue, TypeAdapter
from pydantic_ai import messages as m

from outlast.core.context.messages import AssistantMessage, Call, Message, ResultMessage, UserMessage
from outlast.models._wire.base import EMPTY, replayed

_RESPONSE = TypeAdapter(m.ModelResponse)
_ECHOED = {"parts", "model_name", "provider_name", "canonical_system"}


def to_messages(messages: Sequence[Message], origin: str | None) -> list[m.ModelMessage]:
    """Only the echoes of `origin` go back."""
    names: dict[str, str] = {}
    converted: list[m.ModelMessage] = []
    for _, group in groupby(messages, lambda message: message.role == "assistant"):
        parts: list[m.ModelRequestPart] = []
        for message in group:
            if message.role == "assistant":
                names |= {call.id: replayed(call)["name"] for call in message.calls}
                response = _response(message, origin)
                # An imported conversation may have several in a row, and Bedrock wants roles to alternate.
                if converted and isinstance(last := converted[-1], m.ModelResponse):
                    converted[-1] = replace(response, parts=[*last.parts, *response.parts])
                else:
                    converted.append(response)
            elif message.role == "user":
                parts.append(m.UserPromptPart(_content(message)))
            else:
                outcome: Any = "failed" if message.is_error else "success"
                parts.append(
                    m.ToolReturnPart(
                        names[message.call_id], _content(message), message.call_id, outcome=outcome
                    )
                )
        converted += [m.ModelRequest(parts)] if parts else []
    return converted


def without_calls(messages: Sequence[Message]) -> list[Message]:
    """The same conversation with its calls and results in words, which needs no tools to be declared."""
    names: dict[str, str] = {}
    told: list[Message] = []
    for message in messages:
        if message.role == "assistant":
            names |= {call.id: f"{call.name} with {call.arguments}" for call in message.calls}
            told += [AssistantMessage(text=message.text)] if message.text.strip() else []
        elif message.role == "tool":
            text = (
                f"You called {names[message.call_id]}. {'It failed' if message.is_error else 'Its result'}:\n"
            )
            told.append(
                UserMessage(text=text + message.text, images=message.images, documents=message.documents)
            )
        else:
            told.append(message)
    return told


def echo_of(response: m.ModelResponse, calls: dict[int, Call]) -> JsonValue:
    """The reply's parts in order, without the text and arguments, which the message itself has.

    `calls` are those that the message keeps, by their place among the reply's calls.
    """
    parts: list[m.ModelResponsePart] = []
    lengths, place = [], 0
    for part in response.parts:
        if isinstance(part, m.TextPart):
            parts.append(replace(part, content="", citations=None))
            lengths.append(len(part.content))
        elif isinstance(part, m.ToolCallPart):
            parts += [replace(part, args=None, tool_call_id=calls[place].id)] if place in calls else []
            place += 1
        elif isinstance(part, m.ThinkingPart):
            parts.append(part)
    if not any(isinstance(part, m.ThinkingPart) or getattr(part, "provider_details", None) for part in parts):
        return None
    kept = _RESPONSE.dump_python(
        replace(response, parts=parts), mode="json", include=_ECHOED, exclude_none=True
    )
    return {"response": kept, "text_lengths": list(lengths)}


def _response(message: AssistantMessage, origin: str | None) -> m.ModelResponse:
    echo: Any = message.echo.data if message.echo and message.echo.vendor == origin else None
    response = _RESPONSE.validate_python(echo["response"]) if echo else m.ModelResponse([m.TextPart("")])
    lengths: list[int] = echo["text_lengths"][:-1] if echo else []
    text, calls = message.text, {call.id: call for call in message.calls}
    parts: list[m.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, m.TextPart):
            end = lengths.pop(0) if lengths else len(text)
            parts += (
                [replace(part, content=text[:end])] if text[:end].strip() or part.provider_details else []
            )
            text = text[end:]
        elif not isinstance(part, m.ToolCallPart):
            parts.append(part)
        elif call := calls.pop(part.tool_call_id, None):
            parts.append(replace(part, **_call(call)))
    parts += [m.TextPart(text)] if text.strip() else []
    parts += [m.ToolCallPart(**_call(call)) for call in calls.values()]
    return replace(response, parts=parts or [m.TextPart(EMPTY)])


def _call(call: Call) -> dict[str, Any]:
    valid = replayed(call)
    return {"tool_name": valid["name"], "args": valid["arguments"], "tool_call_id": call.id}


def _content(message: UserMessage | ResultMessage) -> Any:
    text = message.text if message.text.strip() else EMPTY
    files = [
        m.BinaryContent(each.data, media_type=each.media_type) for each in message.images + message.documents
    ]
    return [text, *files] if files else text
