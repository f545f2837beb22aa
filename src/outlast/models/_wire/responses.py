"""The Responses wire format. Nothing is stored at the vendor, so each request carries the reasoning."""

import json

from pydantic import JsonValue

from outlast.core.context.messages import (
    AssistantMessage,
    Message,
    Prompt,
    ResultMessage,
    ToolSpec,
    UserMessage,
)
from outlast.core.spending.usage import Usage
from outlast.models.protocol import ModelError

from .base import (
    EMPTY,
    Json,
    Target,
    Wire,
    bearer,
    data_url,
    encode,
    file_fields,
    first_count,
    loaded_by,
    loaded_late,
    replayed,
    salted,
    tools_field,
)
from .draft import Draft
from .failures import failure

_REASONING_FIELDS = ("type", "id", "summary", "content", "encrypted_content")
_ADDED = b',{"type":"additional_tools","role":"developer"%b}'
"""Declares the tools that a turn has loaded. It follows all of that turn's results."""


def _body(prompt: Prompt, target: Target) -> list[bytes]:
    head: Json = {"store": False}
    items = []
    if prompt.instructions.strip() and target.facts.caches_instructions:
        head["instructions"] = prompt.instructions
    elif prompt.instructions.strip():
        items.append(b"," + encode({"type": "message", "role": "developer", "content": prompt.instructions}))
    if target.output_format:
        head["text"] = {"format": {"type": "json_schema", **target.output_format}}
    if effort := target.effort:
        head |= {"reasoning": {"effort": effort}, "include": ["reasoning.encrypted_content"]}
    if prompt.tools and prompt.forbid_tools:
        head["tool_choice"] = "none"
    late, found = loaded_late(prompt, target), list[ToolSpec]()
    tools = _tools([tool for tool in prompt.tools if tool.name not in late])
    match prompt.messages:
        case [UserMessage(images=(), documents=()) as task] if not items:
            # llama.cpp turns the text of any item into blocks, which some chat templates drop.
            return [target.open(head), tools, b',"input":', encode(task.text or EMPTY), b"}"]
    for message, salt, key in salted(prompt.messages, target):
        if found and message.role != "tool":
            items.append(_ADDED % _tools(found))
            found = []
        found += loaded_by(message, late) if late else ()
        if key not in message.wire:
            message.wire[key] = b"," + encode(_items(message, target, salt))[1:-1]
        items.append(message.wire[key])
    items += [_ADDED % _tools(found)] if found else []
    items[:1] = [first[1:] for first in items[:1]]
    return [target.open(head), tools, b',"input":[', *items, b"]}"]


def _tools(tools: list[ToolSpec]) -> bytes:
    # Strict is the default, and would make every optional parameter required.
    return tools_field(tools, "responses", lambda tool: {"type": "function", **tool, "strict": False})


def _items(message: Message, target: Target, salt: int) -> list[Json]:
    if isinstance(message, AssistantMessage):
        return _answer(message, target, salt)
    content: str | list[Json] = message.text or EMPTY
    if message.images or message.documents:
        images = (
            {"type": "input_image", "image_url": data_url(each), "detail": "auto"} for each in message.images
        )
        files = ({"type": "input_file", **file_fields(each)} for each in message.documents)
        content = [{"type": "input_text", "text": content}, *images, *files]
    if isinstance(message, ResultMessage):
        call_id = target.call_id(message.call_id, salt)
        return [{"type": "function_call_output", "call_id": call_id, "output": content}]
    return [{"type": "message", "role": "user", "content": content}]


def _answer(message: AssistantMessage, target: Target, salt: int) -> list[Json]:
    """Reasoning goes back just before the item that followed it, and is refused without that item.

    Text goes before all the calls, since DeepSeek takes none between a call and its output.
    """
    echo = target.echo(message) or {}
    items: list[Json] = []
    start, parts = 0, echo.get("messages") or [{}]
    for place, part in enumerate(parts, 1):
        end = part["end"] if place < len(parts) else None
        text, start = message.text[start:end], end or 0
        if not text:
            continue
        item: Json = {"type": "message", "role": "assistant", "content": text, **part.get("fields", {})}
        if "id" in item:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            item |= {"status": "completed", "content": content}
        items += [*part.get("reasoning", ()), item]
    parts = echo.get("calls", ())
    for place, call in enumerate(message.calls):
        part = parts[place] if place < len(parts) else {}
        item = {"type": "function_call", "call_id": target.call_id(call.id, salt), **part.get("fields", {})}
        items += [*part.get("reasoning", ()), item | replayed(call)]
    return items or [{"type": "message", "role": "assistant", "content": EMPTY}]


class _Reader:
    """Only text is read from deltas. All else comes from finished items, as early ones may be partial."""

    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._items = 0
        self._calls_begun = 0
        self._streamed = 0
        self._text_end = 0
        self._reasoning: list[Json] = []
        self._reasoning_lost = False
        self._messages: list[Json] = []
        self._calls: list[Json] = []

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_text.delta":
                self._draft.begin()
                self._streamed += len(delta := event["delta"] or "")
                self._draft.add_text(delta)
            case "response.created":
                self._draft.begin()
            case "response.output_item.added":
                self._draft.begin()
                self._calls_begun += event["item"].get("type") == "function_call"
            case "response.output_item.done":
                self._item(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed" as kind:
                self._end({"status": kind.removeprefix("response."), **event["response"]})
            case _ if event.get("delta"):
                self._draft.grew = True  # Arguments and reasoning, which are read from the finished item.

    def whole(self, body: Json) -> None:
        self._end({**body, "output": body["output"]})

    def finish(self) -> JsonValue:
        if self._draft.stop is None and len(self._calls) < self._calls_begun:
            raise ModelError("server", "The reply began a call and did not finish it.")
        kept = self._draft.finish_calls()
        self._reasoning_lost |= any(
            part["reasoning"] for at, part in enumerate(self._calls) if at not in kept
        )
        self._calls = [self._calls[at] for at in kept]
        parts = [*self._messages, *self._calls]
        ids = [part["fields"]["id"] for part in parts if "id" in part["fields"]]
        # An item's id ties it to its reasoning, and is refused without that, or if it comes twice.
        if self._reasoning_lost or len(set(ids)) < len(ids) or not any(part["reasoning"] for part in parts):
            for part in parts:
                part["reasoning"] = []
                part["fields"].pop("id", None)
        echo: Json = {"messages": self._messages, "calls": self._calls}
        return echo if any(part["reasoning"] or part["fields"] for part in parts) else None

    def _item(self, item: Json) -> None:
        draft = self._draft
        draft.begin()
        draft.keep_part()
        self._items += 1
        match item.get("type"):
            case "reasoning" if item.get("encrypted_content") or item.get("content"):
                draft.keep(item)
                self._reasoning.append(
                    {"summary": []} | {key: item[key] for key in _REASONING_FIELDS if item.get(key)}
                )
            case "reasoning":
                self._reasoning_lost = True  # Its id alone names something that was not stored.
            case "message":
                self._message(item)
            case "function_call":
                draft.add_call(item.get("call_id"), item.get("name"), item.get("arguments"))
                self._calls.append(self._part(item))

    def _message(self, item: Json) -> None:
        draft, parts = self._draft, item.get("content") or ()
        text = "".join(part["text"] or "" for part in parts if part.get("type") == "output_text")
        draft.add_text(text[self._streamed :])
        self._streamed = max(0, self._streamed - len(text))
        draft.refusal += (draft.keep(part["refusal"]) for part in parts if part.get("type") == "refusal")
        if text:
            self._text_end += len(text)
            self._messages.append(self._part(item) | {"end": self._text_end})

    def _part(self, item: Json) -> Json:
        reasoning, self._reasoning = self._reasoning, []
        fields = {key: self._draft.keep(item[key]) for key in ("id", "phase") if item.get(key)}
        return {"reasoning": reasoning, "fields": fields}

    def _end(self, response: Json) -> None:
        draft, counts = self._draft, response.get("usage") or {}
        details = counts.get("input_tokens_details") or {}
        usage = Usage(
            input_tokens=first_count(counts.get("input_tokens")),
            output_tokens=first_count(counts.get("output_tokens")),
            cache_read_tokens=first_count(details.get("cached_tokens")),
            cache_write_tokens=first_count(details.get("cache_write_tokens")),
        )
        draft.set_usage(usage)
        draft.tier = response.get("service_tier")
        status = response.get("status") or "completed"
        if status not in ("completed", "incomplete"):
            error = response.get("error") or {"message": f'Its status is "{status}".'}
            raise failure(200, {}, json.dumps({"error": error}))
        draft.begin()
        for item in (response.get("output") or ())[self._items :]:
            self._item(item)
        reason = (response.get("incomplete_details") or {}).get("reason") or status
        if reason == "content_filter":
            draft.stop = "refusal"
        elif status == "incomplete" or usage.output_tokens == draft.limit:
            draft.stop = "max_tokens"  # llama.cpp calls a reply that reached the limit completed.
        draft.stop_reason, draft.closed = str(reason), True


WIRE = Wire(url=lambda base: f"{base}/responses", headers=bearer, body=_body, reader=_Reader)
