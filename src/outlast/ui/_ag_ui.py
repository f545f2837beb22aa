"""AG-UI's events. Its clients add to a message that they have, and only a snapshot takes text back."""

import json
import re
import secrets
import sys
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from outlast.client import Run
from outlast.core.log.entries import CallStatus
from outlast.core.protocol.chat import Message
from outlast.core.protocol.requests import Request

from ._incoming import Incoming
from ._reply import Frame, Frames, Reply, about
from ._sse import EventStream


def ag_ui(
    run: Run,
    incoming: Incoming | None = None,
    *,
    show: Collection[str] = (),
    last_event_id: str | None = None,
) -> EventStream:
    """A reply as a response for an AG-UI client.

    Args:
        run: A handle from `send` gives the reply to its message. Any other gives all that has followed the
            user's last message, until the run ends or waits.
        incoming: The request that this answers, which says what the client has already.
        show: The tools whose arguments and results are sent. Of any other, only the name and the outcome are.
        last_event_id: The request's `Last-Event-ID` header. The stream goes on after that event.
    """
    return _AgUi(run, incoming, show).response(last_event_id)


def ag_ui_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """What `Run.messages` lists, as an AG-UI client's `initialMessages`."""
    found = []
    for each in messages:
        files = [
            {
                "type": "image" if file.is_image else "document",
                "source": {"type": "data", "value": file.base64, "mimeType": file.media_type},
            }
            for file in (each.attachments if each.role == "user" else ())
        ]
        content = [{"type": "text", "text": each.text}, *files] if files else each.text
        found.append({"id": each.message_id or f"outlast-{each.id}", "role": each.role, "content": content})
    return found


@dataclass
class _AgUi(Reply):
    """`_earlier` and `_messages` are the client's messages: those before the reply, and the reply's own."""

    _earlier: list[Frame] = field(default_factory=list)
    _messages: dict[str, Frame] = field(default_factory=dict)
    _interrupts: dict[str, Frame] = field(default_factory=dict)
    _run_id: str = field(default_factory=lambda: secrets.token_hex(8))

    @property
    def _ids(self) -> Frame:
        body = self.incoming.body if self.incoming else {}
        return {"threadId": body.get("threadId", self.run.id), "runId": body.get("runId", self._run_id)}

    async def begin(self) -> list[Frame]:
        started = {"type": "RUN_STARTED", **self._ids}
        if self.incoming:
            has = self.incoming.body["messages"]
            self._earlier = [each for each in has if not self._is_replayed(each)]
            return [started] if len(has) == len(self._earlier) else [started, self._snapshot()]
        self._earlier = ag_ui_messages(
            await self.run.messages(limit=sys.maxsize, before=f"{self.start + 1}.0")
        )
        return [started, self._snapshot()]

    def _is_replayed(self, message: Frame) -> bool:
        ours = re.match(r"outlast-([0-9]{1,9})", message["id"])
        return ours is not None and int(ours[1]) >= self.start and message.get("role") != "user"

    def _snapshot(self) -> Frame:
        # A text is kept in pieces while it grows.
        own = [
            each | ({"content": "".join(each["content"])} if "content" in each else {})
            for each in self._messages.values()
        ]
        return {"type": "MESSAGES_SNAPSHOT", "messages": [*self._earlier, *own]}

    def step(self) -> Frames:
        return iter(())

    def text(self, key: str, delta: str, *, first: bool) -> Frames:
        if first:
            self._messages[key] = {"id": key, "role": "assistant", "content": []}
            yield {"type": "TEXT_MESSAGE_START", "messageId": key, "role": "assistant"}
        self._messages[key]["content"].append(delta)
        yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": key, "delta": delta}

    def end_text(self, key: str, *, void: bool) -> Frames:
        yield {"type": "TEXT_MESSAGE_END", "messageId": key}
        if void:
            del self._messages[key]
            yield self._snapshot()

    def call(self, key: str, seq: int, tool: str, arguments: Mapping[str, Any]) -> Frames:
        if any(key in _calls_in(each) for each in self._earlier):
            return
        parent, text = f"outlast-{seq}-{key}", json.dumps(arguments)
        call = {"id": key, "type": "function", "function": {"name": tool, "arguments": text}}
        self._messages[parent] = {"id": parent, "role": "assistant", "toolCalls": [call]}
        yield {"type": "TOOL_CALL_START", "toolCallId": key, "toolCallName": tool, "parentMessageId": parent}
        yield {"type": "TOOL_CALL_ARGS", "toolCallId": key, "delta": text}
        yield {"type": "TOOL_CALL_END", "toolCallId": key}

    def result(self, key: str, seq: int, status: CallStatus, text: str) -> Frames:
        message_id = f"outlast-{seq}"
        fields = {"role": "tool", "toolCallId": key, "content": text, "metadata": {"status": status}}
        self._messages[message_id] = {"id": message_id, **fields}
        yield {"type": "TOOL_CALL_RESULT", "messageId": message_id, **fields}

    def ask(self, key: str, seq: int, request: Request) -> Frames:
        asks = request.kind == "question"
        name, kind = ("text", "string") if asks else ("approved", "boolean")
        self._interrupts[request.request_id] = {
            "id": request.request_id,
            **({"reason": "input_required", "message": request.text} if asks else {"reason": "tool_call"}),
            **({} if asks else {"toolCallId": key}),
            "responseSchema": {"type": "object", "properties": {name: {"type": kind}}, "required": [name]},
        }
        yield {
            "type": "CUSTOM",
            "name": "request",
            "value": about(request) | ({} if asks else {"toolCallId": key}),
        }

    def finish(self) -> Frames:
        # A client sends nothing more until it has answered every interrupt, so it gets none that it cannot.
        mine = [self._interrupts[key] for key, request in self.requests.items() if not request.required]
        # Otherwise the client takes a call that has no result for one that the browser is to run.
        done = {"type": "success", "pendingToolCallIds": []}
        yield {
            "type": "RUN_FINISHED",
            **self._ids,
            "outcome": {"type": "interrupt", "interrupts": mine} if mine else done,
        }

    def fail(self, code: str, message: str) -> Frames:
        yield {"type": "RUN_ERROR", "code": code, "message": message}


def _calls_in(message: Frame) -> list[Any]:
    calls = message.get("toolCalls")
    return [each.get("id") for each in calls if isinstance(each, dict)] if isinstance(calls, list) else []
