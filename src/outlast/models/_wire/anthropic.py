"""The Anthropic Messages wire format."""

import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic import JsonValue

from outlast.base.media import Media
from outlast.core.context.messages import (
    AssistantMessage,
    Call,
    Message,
    Prompt,
    ResultMessage,
    Stop,
    ToolSpec,
    UserMessage,
)
from outlast.core.spending.usage import Usage
from outlast.models.protocol import ModelError

from .base import (
    CACHE_MARKER,
    EMPTY,
    Json,
    Target,
    Wire,
    encode,
    first_count,
    loaded_by,
    loaded_late,
    open_object,
    replayed,
    salted,
    tools_field,
)
from .draft import Draft, DraftCall
from .schemas import anthropic_format

_BINDING_BETA = "thinking-binding-controls-2026-08-01"
_DEFAULT_VERSION = "2023-06-01"
_MARKER = b"," + encode(CACHE_MARKER)[1:]
_LOOK_BACK = 16
"""The cache is searched about 20 blocks back from a marker, so a longer turn needs a second one."""

_THINKING_TOKENS = {"minimal": 1024, "low": 2048, "medium": 4096, "high": 16384, "xhigh": 32768, "max": 65536}

_USER = b',{"role":"user","content":'
_ASSISTANT = b',{"role":"assistant","content":'
_TEXT = b'{"type":"text","text":'
_EMPTY_BLOCK = encode({"type": "text", "text": EMPTY})
_PLACEHOLDER = ToolSpec(
    name="outlast_placeholder", description="Never loaded.", parameters={"properties": {}}
)
"""Deferred tools are outside the cached prefix, but the first one adds a preamble. So there always is one."""

_STOPS: dict[str, Stop] = {
    "max_tokens": "max_tokens",
    "model_context_window_exceeded": "max_tokens",
    "refusal": "refusal",
}


def _headers(key: str) -> dict[str, str]:
    version = os.environ.get("OUTLAST_ANTHROPIC_VERSION", "").strip() or _DEFAULT_VERSION
    return {"anthropic-version": version} | ({"x-api-key": key} if key else {})


def _body(prompt: Prompt, target: Target) -> list[bytes]:
    head = _thinking(prompt, target)
    if _drops_stale(target):
        head["thinking"] = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    elif target.facts.binds_thinking:
        target = replace(target, facts=replace(target.facts, takes_echoes=False))
    if target.output_format:
        head.setdefault("output_config", {})["format"] = target.output_format
    if prompt.tools and prompt.forbid_tools:
        head["tool_choice"] = {"type": "none"}
    late = loaded_late(prompt, target)
    tools = tools_field([tool for tool in prompt.tools if tool.name not in late], "anthropic", _tool)
    if tools and prompt.loads_tools and target.facts.loads_tools:
        deferred = tools_field(
            [_PLACEHOLDER, *late.values()], "deferred", lambda tool: _tool(tool) | {"defer_loading": True}
        )
        tools = b"%b,%b" % (tools[:-1], deferred.partition(b"[")[2])
    pieces = [target.open(head), tools]
    if prompt.instructions.strip():
        pieces.append(b',"system":[%b]' % _marked(_text(prompt.instructions)))
    return [*pieces, b',"messages":[', *_turns(prompt.messages, target, late), b"]}"]


def _drops_stale(target: Target) -> bool:
    """Whether to have the server drop thoughts from before a compaction or a deploy, and not refuse them.

    Only adaptive thinking can ask for that. The models that bind their thoughts have it on by default.
    """
    own = target.settings.body.get("thinking", {})
    adaptive = target.effort != "none" and isinstance(own, dict) and own.get("type", "adaptive") == "adaptive"
    return target.facts.binds_thinking and target.facts.drops_thinking and adaptive


def _thinking(prompt: Prompt, target: Target) -> Json:
    effort = target.effort
    if effort is None:
        return {}
    if effort == "none":
        return {"thinking": {"type": target.facts.thinking_off}}
    if not target.facts.thinking_budget:
        effort = "low" if effort == "minimal" else effort
        return {"thinking": {"type": "adaptive"}, "output_config": {"effort": effort}}
    tokens = min(_THINKING_TOKENS[effort], (target.limit or 0) // 2)
    if tokens < _THINKING_TOKENS["minimal"] or _began_without_thought(prompt.messages, target):
        return {}
    return {"thinking": {"type": "enabled", "budget_tokens": tokens}}


def _began_without_thought(messages: Sequence[Message], target: Target) -> bool:
    """Older models cannot start to think amid calls that began without it, such as another model's."""
    first = None
    for message in reversed(messages):
        if message.role == "user":
            break
        if message.role == "assistant":
            first = message
    return first is not None and not target.echo(first)


def _turns(messages: Sequence[Message], target: Target, late: Mapping[str, ToolSpec]) -> Iterator[bytes]:
    """The messages in turns that alternate and that begin and end with the user.

    A user's lone text goes as a plain string, since the chat templates of some compatible servers
    drop text blocks. A string cannot carry a cache marker, so the turn before it does.
    """
    turns: list[list[bytes]] = [[]]
    for message, salt, key in salted(messages, target):
        blocks = message.wire.get(key)
        if late and isinstance(message, ResultMessage) and (found := loaded_by(message, late)):
            # A result that refers to tools can hold nothing else.
            content = [{"type": "tool_reference", "tool_name": tool.name} for tool in found]
            blocks = encode(_result(target.call_id(message.call_id, salt), content))
        elif blocks is None:
            blocks = message.wire[key] = b",".join(_blocks(message, target, salt))
        if blocks and (message.role == "assistant") is bool(len(turns) % 2):
            turns.append([blocks])
        elif blocks:
            turns[-1].append(blocks)
    if not len(turns) % 2:
        turns.append([])
    turns[0], turns[-1] = turns[0] or [_EMPTY_BLOCK], turns[-1] or [_EMPTY_BLOCK]

    def plain(at: int) -> bool:
        return not at % 2 and len(turns[at]) == 1 and turns[at][0].startswith(_TEXT)

    # A result stands for two blocks: itself and its call.
    for end in (len(turns) - 1, len(turns) - 3)[: 1 + (2 * len(turns[-1]) > _LOOK_BACK)]:
        if end >= 0 and (at := end - plain(end)) >= 0:
            turns[at][-1] = _marked(turns[at][-1])
    for at, turn in enumerate(turns):
        yield _ASSISTANT if at % 2 else _USER if at else _USER[1:]
        yield from (turn[0][len(_TEXT) :],) if plain(at) else (b"[", b",".join(turn), b"]}")


def _marked(block: bytes) -> bytes:
    return block[:-1] + _MARKER


def _tool(tool: Json) -> Json:
    schema = {"type": "object", **tool.pop("parameters")}
    return tool | {"input_schema": schema}


def _text(text: str) -> bytes:
    return encode({"type": "text", "text": text})


def _media(message: UserMessage | ResultMessage) -> list[Json]:
    def block(kind: str, media: Media, title: str | None = None) -> Json:
        source = {"type": "base64", "media_type": media.media_type, "data": media.base64}
        return {"type": kind, "source": source} | ({"title": title} if title else {})

    images = [block("image", each) for each in message.images]
    return images + [block("document", each, each.name) for each in message.documents]


def _use(call: Call, call_id: str) -> bytes:
    fields = replayed(call)
    head = open_object({"type": "tool_use", "id": call_id, "name": fields["name"]})
    return b'%b,"input":%b}' % (head, fields["arguments"].encode())


def _result(call_id: str, content: object) -> Json:
    return {"type": "tool_result", "tool_use_id": call_id, "content": content}


def _blocks(message: Message, target: Target, salt: int) -> Iterator[bytes]:
    text = message.text if message.text.strip() else EMPTY
    if isinstance(message, UserMessage):
        yield from map(encode, _media(message))
        yield _text(text)
    elif not isinstance(message, AssistantMessage):
        content = [{"type": "text", "text": text}, *media] if (media := _media(message)) else text
        result = _result(target.call_id(message.call_id, salt), content)
        yield encode(result | {"is_error": True} if message.is_error else result)
    elif message.calls or message.text.strip():
        yield from _answer(message, target, salt)


def _answer(message: AssistantMessage, target: Target, salt: int) -> Iterator[bytes]:
    """Each thought goes back where it stood, after so much of the text and so many of the calls."""
    thoughts: list[Json] = target.echo(message) or []
    text_from = calls_from = 0
    for thought in [*thoughts, {"text": None, "calls": None, "block": None}]:
        if (text := message.text[text_from : thought["text"]]).strip():
            yield _text(text)
        for call in message.calls[calls_from : thought["calls"]]:
            yield _use(call, target.call_id(call.id, salt))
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
        kept = list(self._draft.finish_calls())
        # A thought that was cut off has no signature, and would be refused.
        return [
            thought | {"calls": bisect_left(kept, thought["calls"])}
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
                self._calls[index] = draft.add_call(block.get("id"), block.get("name"), block.get("input"))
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
            self._counts[name] = first_count((counts or {}).get(name), self._counts.get(name))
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
    url=lambda base: f"{base.removesuffix('/v1')}/v1/messages",
    headers=_headers,
    body=_body,
    reader=_Reader,
    output_format=lambda schema, facts: anthropic_format(schema),
    beta=lambda target: _BINDING_BETA if _drops_stale(target) else None,
)
