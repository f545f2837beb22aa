"""A reply while it arrives, in no provider's format."""

import json
import secrets
from collections.abc import Collection
from dataclasses import dataclass

from pydantic import JsonValue

from outlast.base.text import clip, scrub, scrub_json
from outlast.core.context.messages import Call, Echo, Reply, Stop
from outlast.core.replies.distinct import distinct_calls
from outlast.core.spending.usage import Usage
from outlast.models.protocol import ModelError, Stream

MAX_REPLY = 32 * 2**20
_PART_SIZE = 1024
"""What a call or a block counts for, so that endless empty ones reach the limit too."""


def check_size(size: int) -> None:
    if size > MAX_REPLY:
        raise ModelError(
            "server",
            f"The reply is over the limit of {MAX_REPLY // 2**20} MB. Set a lower max_output_tokens.",
            transient=False,
        )


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # Mistral takes only nine letters and digits.


@dataclass(slots=True)
class DraftCall:
    id: str
    name: str
    arguments: list[str]


class Draft:
    """Collects a reply, reports it to the `Stream`, and bounds its size.

    `stop` is set once the provider has said why it stopped, and `closed` once it has ended the stream.
    `tier` is the service tier that it says it used. `grew` is set by each piece of text, reasoning
    or arguments, and by each new call or block.
    """

    def __init__(self, stream: Stream, limit: int | None) -> None:
        self.limit = limit
        self.calls: list[DraftCall] = []
        self.refusal: list[str] = []
        self.stop: Stop | None = None
        self.stop_reason: str | None = None
        self.closed = False
        self.text_length = 0
        self.begun = False
        self.grew = False
        self.tier: str | None = None
        self._stream = stream
        self._finished: dict[int, Call] = {}
        self._text: list[str] = []
        self._half_pair = ""
        self._usage: Usage | None = None
        self._size = 0

    @property
    def complete(self) -> bool:
        return self.closed or self.stop is not None

    def begin(self) -> None:
        if not self.begun:
            self.begun = True
            self._stream.begin()

    def keep(self, piece: object) -> str:
        """Count a piece towards the size limit. A value sent in place of its JSON text becomes that text."""
        text = piece if isinstance(piece, str) else json.dumps(piece, ensure_ascii=False)
        self.grew |= isinstance(piece, str) and bool(piece)
        self._size += len(text)
        check_size(self._size)
        return text

    def keep_part(self) -> None:
        self.grew = True
        self._size += _PART_SIZE
        check_size(self._size)

    def add_text(self, delta: str) -> None:
        delta = self._half_pair + self.keep(delta)
        # The second half of a surrogate pair may come in the next delta.
        self._half_pair = delta[-1] if "\ud800" <= delta[-1:] <= "\udbff" else ""
        self._emit(delta.removesuffix(self._half_pair))

    def add_call(self, call_id: object = "", name: object = "", arguments: object = "") -> DraftCall:
        self.keep_part()
        pieces = [self.keep(arguments)] if arguments else []
        self.calls.append(DraftCall(self.keep(call_id or ""), self.keep(name or ""), pieces))
        return self.calls[-1]

    def set_usage(self, usage: Usage) -> None:
        # No call is free of tokens: all zeros is a placeholder from a server that does not count.
        if usage.total and usage != self._usage:
            self._usage = usage
            self._stream.usage(usage)

    def finish_calls(self) -> Collection[int]:
        """Drop repeated calls, and return the places of those that remain. A reader ends with this."""
        calls = []
        for call in self.calls:
            arguments = scrub("".join(call.arguments))
            arguments = "{}" if arguments.strip() in ("", "null") else arguments
            calls.append(Call(id=scrub(call.id) or new_call_id(), name=scrub(call.name), arguments=arguments))
        self._finished = distinct_calls(calls)
        return self._finished.keys()

    def reply(self, origin: str, echo: JsonValue) -> Reply:
        self._emit(self._half_pair)
        refusal = scrub("".join(self.refusal)) or None
        stop: Stop = "refusal" if refusal else self.stop or "end"
        calls = () if stop == "refusal" else tuple(self._finished.values())
        return Reply(
            text="".join(self._text),
            calls=calls,
            usage=self._usage,
            stop="tool_use" if calls and stop == "end" else stop,
            stop_reason=self.stop_reason and scrub(clip(self.stop_reason, 100)),
            refusal=refusal,
            echo=Echo(vendor=origin, data=scrub_json(echo)) if echo else None,
        )

    def _emit(self, delta: str) -> None:
        if delta:
            delta = scrub(delta)
            self._text.append(delta)
            self.text_length += len(delta)
            self._stream.text(delta)
