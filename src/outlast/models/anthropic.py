"""The Anthropic Messages wire format."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from pydantic import JsonValue

from outlast.core.messages import AssistantMessage, Call, Message, Prompt, Stop, ToolSpec, UserMessage
from outlast.core.text import digest, scrub
from outlast.core.usage import Usage

from .draft import Draft, DraftCall
from .protocol import ModelError
from .wire import (
    EMPTY,
    Json,
    Target,
    Wire,
    echo_for,
    encode,
    first_count,
    open_object,
    replayed_arguments,
    replayed_name,
    tools_field,
)

_DEFAULT_LIMIT = 8192
_DEFAULT_VERSION = "2023-06-01"
_MARKER = b',"cache_control":{"type":"ephemeral"}}'
_LOOK_BACK = 16
"""The cache is searched about 20 blocks back from a marker, so a longer turn needs a second one."""

_TO_USER = b']},{"role":"user","content":['
_TO_ASSISTANT = b']},{"role":"assistant","content":['
_EMPTY_BLOCK = encode({"type": "text", "text": EMPTY})
_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


def _headers(key: str) -> dict[str, str]:
    version = os.environ.get("OUTLAST_ANTHROPIC_VERSION", "").strip() or _DEFAULT_VERSION
    return {"anthropic-version": version} | ({"x-api-key": key} if key else {})


def _body(prompt: Prompt, target: Target) -> list[bytes]:
    head: Json = {"model": target.model, "stream": True, target.limit_field: target.limit or _DEFAULT_LIMIT}
    if prompt.tools and prompt.forbid_tools:
        head["tool_choice"] = {"type": "none"}
    pieces = [open_object(head)]
    if prompt.tools:
        pieces.append(tools_field(prompt.tools, "anthropic", _tool))
    if prompt.instructions.strip():
        pieces.append(b',"system":[%b]' % _marked(_text(prompt.instructions)))
    turns = _turns(prompt.messages, target.origin)
    return [*pieces, b',"messages":[{"role":"user","content":[', *turns, b"]}]}"]


def _turns(messages: Sequence[Message], origin: str) -> list[bytes]:
    """The messages' blocks, in turns that alternate and that begin and end with the user."""
    pieces: list[bytes] = []
    answering = False
    last_request_end = 0
    for message in messages:
        blocks = message.wire.get(origin)
        if blocks is None:
            blocks = message.wire[origin] = b",".join(_blocks(message, origin))
        if not blocks:
            continue
        if (message.role == "assistant") is answering:
            pieces += (b",", blocks) if pieces else (blocks,)
        elif answering := not answering:
            pieces = pieces or [_EMPTY_BLOCK]
            last_request_end = len(pieces) - 1
            pieces += (_TO_ASSISTANT, blocks)
        else:
            pieces += (_TO_USER, blocks)
    if answering:
        pieces += (_TO_USER, _EMPTY_BLOCK)
    pieces = pieces or [_EMPTY_BLOCK]
    # A result is two pieces, and stands for two blocks: itself and its call.
    if len(pieces) - last_request_end > _LOOK_BACK:
        pieces[last_request_end] = _marked(pieces[last_request_end])
    pieces[-1] = _marked(pieces[-1])
    return pieces


def _marked(block: bytes) -> bytes:
    return block[:-1] + _MARKER


def _tool(tool: ToolSpec) -> Json:
    schema = {"type": "object", **tool.parameters}
    return {"name": tool.name, "description": tool.description, "input_schema": schema}


def _text(text: str) -> bytes:
    return encode({"type": "text", "text": text})


def _call_id(call_id: str) -> str:
    """An id that Anthropic accepts, for a call that another vendor's model may have made."""
    return call_id if re.fullmatch(r"[A-Za-z0-9_-]+", call_id) else digest(scrub(call_id))[:24]


def _use(call: Call) -> bytes:
    head = open_object({"type": "tool_use", "id": _call_id(call.id), "name": replayed_name(call)})
    return b'%b,"input":%b}' % (head, replayed_arguments(call).encode())


def _blocks(message: Message, origin: str) -> Iterator[bytes]:
    text = message.text if message.text.strip() else EMPTY
    if isinstance(message, UserMessage):
        yield _text(text)
    elif not isinstance(message, AssistantMessage):
        result = {"type": "tool_result", "tool_use_id": _call_id(message.call_id), "content": text}
        yield encode(result | {"is_error": True} if message.is_error else result)
    elif message.calls or message.text.strip():
        yield from _answer(message, echo_for(message, origin) or [])


def _answer(message: AssistantMessage, thoughts: list[Json]) -> Iterator[bytes]:
    """Each thought goes back where it stood, after so much of the text and so many of the calls."""
    text_from = calls_from = 0
    for thought in [*thoughts, {"text": None, "calls": None, "block": None}]:
        if (text := message.text[text_from : thought["text"]]).strip():
            yield _text(text)
        yield from map(_use, message.calls[calls_from : thought["calls"]])
        if thought["block"]:
            yield encode(thought["block"])
        text_from, calls_from = thought["text"], thought["calls"]


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._calls: dict[int, DraftCall] = {}
        self._thoughts: dict[int, Json] = {}
        self._pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
        self._counts: dict[str, int] = {}

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "content_block_delta":
                self._delta(event["index"], event["delta"])
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._draft.begin()
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self._stop(event.get("delta") or {})
            case "message_stop":
                self._draft.closed = True

    def whole(self, body: Json) -> None:
        blocks = body["content"]
        self._draft.begin()
        self._count(body.get("usage"))
        for index, block in enumerate(blocks):
            self._start(index, block)
        self._stop(body)

    def finish(self) -> JsonValue:
        for (index, field), pieces in self._pieces.items():
            block = self._thoughts[index]["block"]
            block[field] = (block.get(field) or "") + "".join(pieces)
        # A thought that was cut off has no signature, and would be refused.
        return [
            thought
            for thought in self._thoughts.values()
            if thought["block"].get("signature") or thought["block"].get("data")
        ]

    def _start(self, index: int, block: Json) -> None:
        draft = self._draft
        draft.begin()
        match block.get("type"):
            case "text":
                draft.add_text(block.get("text") or "")
            case "tool_use":
                call = self._calls[index] = draft.add_call()
                call.id, call.name = draft.keep(block.get("id") or ""), draft.keep(block.get("name") or "")
                if block.get("input"):
                    call.arguments.append(draft.keep(block["input"]))
            case "thinking" | "redacted_thinking":
                draft.keep_part()
                draft.keep(block)
                self._thoughts[index] = {"text": draft.text_length, "calls": len(draft.calls), "block": block}

    def _delta(self, index: int, delta: Json) -> None:
        match delta.get("type"):
            case "text_delta":
                self._draft.add_text(delta["text"] or "")
            case "input_json_delta" if index in self._calls:
                self._calls[index].arguments.append(self._draft.keep(delta["partial_json"] or ""))
            case "thinking_delta" | "signature_delta" as kind if index in self._thoughts:
                field = kind.removesuffix("_delta")
                self._pieces[index, field].append(self._draft.keep(delta[field] or ""))

    def _count(self, counts: Json | None) -> None:
        """Later counts are totals, and replace the earlier ones."""

        def latest(name: str) -> int:
            self._counts[name] = first_count([(counts or {}).get(name), self._counts.get(name)])
            return self._counts[name]

        read, written = latest("cache_read_input_tokens"), latest("cache_creation_input_tokens")
        self._draft.set_usage(
            Usage(
                input_tokens=latest("input_tokens") + read + written,
                output_tokens=latest("output_tokens"),
                cache_read_tokens=read,
                cache_write_tokens=written,
            )
        )

    def _stop(self, ending: Json) -> None:
        if not (reason := ending.get("stop_reason")):
            return
        if reason == "schema_enforcement_failed":
            raise ModelError("server", "The reply did not match its schema (schema_enforcement_failed).")
        self._draft.stop, self._draft.stop_reason = _STOPS.get(reason, "end"), str(reason)
        if reason == "refusal" and (why := (ending.get("stop_details") or {}).get("explanation")):
            self._draft.refusal.append(self._draft.keep(why))


WIRE = Wire(
    url=lambda base: f"{base.removesuffix('/v1')}/v1/messages", headers=_headers, body=_body, reader=_Reader
)
