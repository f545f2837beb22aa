"""The Chat Completions wire format, as OpenAI and the servers that imitate it speak it."""

import re
from collections import defaultdict
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from outlast.core.context.messages import Stop
from outlast.core.spending.usage import Usage
from outlast.models.protocol import ModelError

from .base import Json, Wire, bearer, first_count
from .chat_request import body
from .draft import Draft, DraftCall, new_call_id
from .thinking import ThinkFilter

_STOPS: dict[str, Stop] = {"length": "max_tokens", "model_length": "max_tokens"}
_REFUSED = re.compile(r"(?i)content_filter|prohibited_content")
_FAILED = {"error", "network_error", "insufficient_system_resource"}
_TEXT_FIELD = {"reasoning.text": "text", "reasoning.summary": "summary"}


def _usage(counts: Json) -> Usage:
    details = counts.get("prompt_tokens_details") or {}
    prompt = first_count(counts.get("prompt_tokens"))
    # Gemini leaves reasoning out of `completion_tokens`, and bills it.
    rest = first_count(counts.get("total_tokens")) - prompt if prompt else 0
    return Usage(
        input_tokens=prompt,
        output_tokens=max(first_count(counts.get("completion_tokens")), rest),
        cache_read_tokens=first_count(
            details.get("cached_tokens"),
            counts.get("prompt_cache_hit_tokens"),
            counts.get("num_cached_tokens"),
        ),
        cache_write_tokens=first_count(details.get("cache_write_tokens")),
    )


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._think = ThinkFilter()
        self._places: dict[object, int] = {}
        self._named_again: set[int] = set()
        self._reasoning: defaultdict[str, list[str]] = defaultdict(list)
        self._details: list[tuple[Json, list[str]]] = []
        self._message_echo: Json = {}
        self._call_echo: dict[int, Json] = {}

    def event(self, event: Json) -> None:
        for choice in (event.get("choices") or ())[:1]:
            self._draft.begin()
            self._delta(choice.get("delta") or choice.get("message") or {})
            if reason := choice.get("finish_reason"):
                refused = _REFUSED.search(f"{reason} {choice.get('native_finish_reason')}")
                if reason in _FAILED and not refused:
                    raise ModelError("server", f'The reply ended with "{reason}".')
                self._draft.stop = "refusal" if refused else _STOPS.get(reason, "end")
                self._draft.stop_reason = str(reason)
        if counts := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._draft.set_usage(_usage(counts))
            self._draft.tier = event.get("service_tier")

    def whole(self, body: Json) -> None:
        for choice in body["choices"][:1]:
            for place, call in enumerate((choice.get("message") or {}).get("tool_calls") or ()):
                call["index"] = place
        self.event(body)

    def finish(self) -> JsonValue:
        self._draft.add_text(self._think.flush())
        message = self._message_echo
        message |= {field: "".join(pieces) for field, pieces in self._reasoning.items()}
        if self._details:
            message.pop("reasoning", None)  # The details hold the same text.
            message["reasoning_details"] = [
                detail | {_TEXT_FIELD[detail["type"]]: "".join(text)} if text else detail
                for detail, text in self._details
            ]
        calls: Json = {
            str(place): self._call_echo[was]
            for place, was in enumerate(self._draft.finish_calls())
            if was in self._call_echo
        }
        return {"message": message, "calls": calls} if message or calls else None

    def _delta(self, delta: Json) -> None:
        draft = self._draft
        if content := delta.get("content"):
            if not isinstance(content, str):
                for part in content:
                    if part.get("type") == "thinking" and isinstance(part.get("thinking"), list):
                        self._reasoning["thinking"].append(draft.keep(_text_of(part["thinking"])))
                content = _text_of(content)
            draft.grew |= bool(content)  # Thinking in tags is progress too.
            draft.add_text(self._think.feed(content))
        if refusal := delta.get("refusal"):
            draft.refusal.append(draft.keep(refusal))
        for field in ("reasoning", "reasoning_content"):
            if (reasoning := delta.get(field)) and isinstance(reasoning, str):
                self._reasoning[field].append(draft.keep(reasoning))
        for detail in delta.get("reasoning_details") or ():
            self._detail(detail)
        if extra := delta.get("extra_content"):
            self._message_echo["extra_content"] = extra
        for piece in delta.get("tool_calls") or ():
            self._call(piece)
        if (legacy := delta.get("function_call")) and any(legacy.values()) and not delta.get("tool_calls"):
            self._call({"function": legacy})

    def _call(self, piece: Json) -> None:
        draft, function = self._draft, piece.get("function") or {}
        index, call_id, name = piece.get("index"), str(piece.get("id") or ""), function.get("name") or ""
        place = self._places.get(index)
        arguments = None if function.get("arguments") is None else draft.keep(function["arguments"])
        another = place is None or _starts_another(draft.calls[place], index, call_id, name)
        if place is not None and not another and self._starts_again(place, bool(call_id or name), arguments):
            first = draft.calls[place]
            first.id = first.id or new_call_id()
            another, call_id, name = True, first.id, first.name
        if place is None or another:
            place = self._places[index] = self._places[None] = len(draft.calls)
            draft.add_call()
        call = draft.calls[place]
        call.id = call.id or draft.keep(call_id)
        call.name = call.name or draft.keep(name)
        if arguments:
            call.arguments.append(arguments)
        if extra := piece.get("extra_content"):
            draft.keep(extra)
            self._call_echo[place] = {"extra_content": extra}

    def _starts_again(self, place: int, named: bool, arguments: str | None) -> bool:
        """Whether a call with whole arguments has been named again, and new arguments now open."""
        so_far = self._draft.calls[place].arguments
        if named and so_far:
            self._named_again.add(place)
        if place not in self._named_again or not arguments or arguments.isspace():
            return False
        self._named_again.remove(place)
        if not (arguments.lstrip().startswith("{") and "".join(so_far[-2:]).rstrip().endswith("}")):
            return False
        try:
            from_json("".join(so_far))
        except ValueError:
            return False
        return True

    def _detail(self, detail: Json) -> None:
        """Merge the streamed pieces of one thought. Encrypted entries stay whole."""
        self._draft.keep(detail)
        field = _TEXT_FIELD.get(detail.get("type", ""))
        self._draft.grew |= bool(detail.get(field or "data"))
        last = self._details[-1][0] if self._details else {}
        if not field or any(last.get(key) != detail.get(key) for key in ("type", "index")):
            self._details.append((detail, []))
        merged, text = self._details[-1]
        if field:
            text.append(detail.get(field) or "")
            merged.update({key: value for key, value in detail.items() if value})


def _text_of(parts: list[Json]) -> str:
    return "".join(part["text"] for part in parts if part.get("type") == "text")


def _starts_another(call: DraftCall, index: Any, call_id: str, name: str) -> bool:
    """Ollama streams every call at index 0, and Gemini with neither an index nor an id."""
    if call_id and call_id == call.id:
        return bool(name and call.name) and name != call.name
    if call_id and call.id:
        return bool(name or index is None)
    return bool(name and call.name) and (index is None or name != call.name)


WIRE = Wire(url=lambda base: f"{base}/chat/completions", headers=bearer, body=body, reader=_Reader)
