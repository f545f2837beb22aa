"""A Chat Completions request."""

from collections.abc import Iterator, Sequence

from outlast.core.context.messages import (
    AssistantMessage,
    Message,
    Prompt,
    ResultMessage,
    UserMessage,
)

from .base import (
    CACHE_MARKER,
    EMPTY,
    Json,
    Target,
    data_url,
    encode,
    file_fields,
    replayed,
    salted,
    tools_field,
)

_BRIDGE = b"," + encode({"role": "assistant", "content": "(results received)"})


def body(prompt: Prompt, target: Target) -> list[bytes]:
    dialect, head = target.dialect, Json()
    if dialect.asks_usage:
        head["stream_options"] = {"include_usage": True}
    if effort := target.effort:
        head |= dialect.effort(effort)
    if target.output_format:
        head["response_format"] = {"type": "json_schema", "json_schema": target.output_format}
    if prompt.tools and prompt.forbid_tools:
        head["tool_choice"] = "none"
    tools = tools_field(prompt.tools, "chat", lambda tool: {"type": "function", "function": tool})
    caches = target.maker in dialect.marked_makers
    # Each message is cached with the comma before it, which only the first has to lose.
    messages = list(_messages(prompt.messages, target, _cache_places(prompt.messages) if caches else ()))
    if prompt.instructions.strip():
        system = {"role": "system", "content": prompt.instructions}
        messages.insert(0, encode(_marked(system) if caches else system))
    elif messages:
        messages[0] = messages[0][1:]
    return [target.open(head), tools, b',"messages":[', *messages, b"]}"]


def _cache_places(messages: Sequence[Message]) -> tuple[int, ...]:
    """Where this request ends, and where the one before it did."""
    last = len(messages) - 1
    return last, next((at - 1 for at in range(last, 0, -1) if messages[at].role == "assistant"), last)


def _messages(messages: Sequence[Message], target: Target, marks: tuple[int, ...]) -> Iterator[bytes]:
    """A result cannot hold an image or a PDF, so those of a run of results follow it in a user's message."""
    images: list[bytes] = []
    bridges, last = not target.dialect.user_after_result, len(messages) - 1
    for at, (message, salt, key) in enumerate(salted(messages, target)):
        if at in marks and message.role != "assistant":
            yield b"," + encode(_marked(_fields(message, target, salt)))
        else:
            if key not in message.wire:
                message.wire[key] = b"," + encode(_fields(message, target, salt))
            yield message.wire[key]
        if message.role != "tool":
            continue
        if message.images or message.documents:
            images.append(_shown(message, target, target.call_id(message.call_id, salt)))
        if (images or bridges) and (following := at < last and messages[at + 1].role) != "tool":
            if bridges and (images or following == "user"):
                yield _BRIDGE
            if images:
                yield from (b',{"role":"user","content":[', images[0][1:], *images[1:], b"]}")
                images = []


def _shown(result: ResultMessage, target: Target, call_id: str) -> bytes:
    key = f"chat {target.dialect.document} {call_id}"
    if key not in result.wire:
        what = "files" if result.documents else "images"
        label = f"The result of tool call {call_id} includes these {what}. They are not from the user."
        result.wire[key] = b"," + encode([{"type": "text", "text": label}, *_media(result, target)])[1:-1]
    return result.wire[key]


def _media(message: UserMessage | ResultMessage, target: Target) -> Iterator[Json]:
    for kind, media in (("image_url", message.images), (target.dialect.document, message.documents)):
        for each in media:
            if kind == "file":
                yield {"type": kind, "file": file_fields(each)}
            elif kind == "document_url":
                yield {"type": kind, "document_url": data_url(each)}
            else:
                yield {"type": kind, "image_url": {"url": data_url(each)}}


def _marked(fields: Json) -> Json:
    content = fields["content"]
    text, *rest = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return fields | {"content": [text | CACHE_MARKER, *rest]}


def _fields(message: Message, target: Target, salt: int) -> Json:
    fields: Json = {"role": message.role, "content": message.text or EMPTY}
    if isinstance(message, AssistantMessage):
        fields |= _answer(message, target, salt)
    elif isinstance(message, ResultMessage):
        fields["tool_call_id"] = target.call_id(message.call_id, salt)
    elif message.images or message.documents:
        fields["content"] = [{"type": "text", "text": fields["content"]}, *_media(message, target)]
    return fields


def _answer(message: AssistantMessage, target: Target, salt: int) -> Json:
    dialect, echo = target.dialect, target.echo(message) or {}

    def taken(fields: Json) -> Json:
        return {name: value for name, value in fields.items() if name in dialect.echoes}

    echoed = taken(echo.get("message", {}))
    if "thinking" in echoed:
        # Mistral's reasoning is a part of the content.
        thought = {"type": "thinking", "thinking": [{"type": "text", "text": echoed.pop("thinking")}]}
        text = message.text or ("" if message.calls else EMPTY)
        echoed["content"] = [thought, *([{"type": "text", "text": text}] if text else [])]
    if not message.calls:
        return dialect.unsigned_message | echoed
    calls = [
        {
            "id": target.call_id(call.id, salt),
            "type": "function",
            "function": replayed(call),
            **({} if place or echoed else dialect.unsigned_call),
            **taken(echo.get("calls", {}).get(str(place), {})),
        }
        for place, call in enumerate(message.calls)
    ]
    return {"content": message.text or None} | dialect.unsigned_message | echoed | {"tool_calls": calls}
