"""The UI message stream of Vercel's AI SDK. All that follows a user's message is one assistant message."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from outlast.client import Run
from outlast.core.log.entries import CallStatus
from outlast.core.protocol.chat import Message
from outlast.core.protocol.requests import Request

from ._incoming import Incoming
from ._reply import Frame, Frames, Reply, about, seq_of
from ._sse import EventStream


def vercel(
    run: Run,
    incoming: Incoming | None = None,
    *,
    show: Collection[str] = (),
    last_event_id: str | None = None,
) -> EventStream:
    """A reply as a response for `useChat`. The arguments are those of `ag_ui`."""
    return _Vercel(run, incoming, show).response(last_event_id)


def vercel_messages(messages: Iterable[Message]) -> list[dict[str, Any]]:
    """What `Run.messages` lists, as the `messages` that `useChat` begins with."""
    found, reply_id = list[Frame](), None
    for each in messages:
        text = {"type": "text", "text": each.text}
        if each.role == "user":
            files = [
                {
                    "type": "file",
                    "mediaType": file.media_type,
                    "url": f"data:{file.media_type};base64,{file.base64}",
                }
                | ({"filename": file.name} if file.name else {})
                for file in each.attachments
            ]
            found.append(
                {"id": each.message_id or f"outlast-{each.id}", "role": "user", "parts": [*files, text]}
            )
            # The stream's own id, so that a replay replaces the message.
            reply_id = f"outlast-{seq_of(each)}-reply"
        elif found and found[-1]["role"] == "assistant":
            found[-1]["parts"].append(text)
        else:
            imported = reply_id in (None, f"outlast-{seq_of(each)}-reply")
            found.append(
                {"id": f"outlast-{each.id}" if imported else reply_id, "role": "assistant", "parts": [text]}
            )
    return found


@dataclass
class _Vercel(Reply):
    HEADERS: ClassVar[Mapping[str, str]] = {"x-vercel-ai-ui-message-stream": "v1"}
    LAST_LINE: ClassVar[str] = "data: [DONE]\n\n"

    _in_step: bool = False

    @property
    def keeps(self) -> int | None:
        match self.incoming and self.incoming.body["messages"]:
            case [*_, {"role": "assistant", "parts": [*parts]}]:
                return max(map(_asked_at, parts), default=0)
        return None

    async def begin(self) -> list[Frame]:
        return [
            {"type": "start"} | ({"messageId": f"outlast-{self.since}-reply"} if self.keeps is None else {})
        ]

    def step(self) -> Frames:
        if self._in_step:
            yield {"type": "finish-step"}
        self._in_step = True
        yield {"type": "start-step"}

    def text(self, key: str, delta: str, *, first: bool) -> Frames:
        if first:
            yield {"type": "text-start", "id": key}
        yield {"type": "text-delta", "id": key, "delta": delta}

    def end_text(self, key: str, *, void: bool) -> Frames:
        if void:
            # The protocol cannot take text back, so it is marked both for the reader and for the page.
            yield from self.text(key, " [withdrawn]", first=False)
        yield {"type": "text-end", "id": key} | (
            {"providerMetadata": {"outlast": {"void": True}}} if void else {}
        )

    def call(self, key: str, seq: int, tool: str, arguments: Mapping[str, Any]) -> Frames:
        # Without the last field, the client takes the call for one that the browser is to run.
        fields = {"toolCallId": key, "toolName": tool, "input": arguments, "providerExecuted": True}
        yield {"type": "tool-input-available", **fields}

    def result(self, key: str, seq: int, status: CallStatus, text: str) -> Frames:
        if status == "ok":
            yield {"type": "tool-output-available", "toolCallId": key, "output": text}
        elif status == "denied":
            yield {"type": "tool-output-denied", "toolCallId": key}
        else:
            yield {"type": "tool-output-error", "toolCallId": key, "errorText": text}

    def ask(self, key: str, seq: int, request: Request) -> Frames:
        if request.kind == "question":
            yield {"type": "data-request", "id": request.request_id, "data": about(request)}
        else:
            fields = {
                "approvalId": request.request_id,
                "toolCallId": key,
                "approvalDescriptor": about(request) | {"seq": seq},
            }
            yield {"type": "tool-approval-request", **fields}

    def finish(self) -> Frames:
        if not self._in_step:
            # A client posts its decisions again for as long as they are in the message's last step.
            yield from self.step()
        yield {"type": "finish-step"}
        yield {"type": "finish", "finishReason": "tool-calls" if self.requests else "stop"}

    def fail(self, code: str, message: str) -> Frames:
        yield {"type": "error", "errorText": message}


def _asked_at(part: Any) -> int:
    match part:
        case {"approval": {"descriptor": {"seq": int(seq)}}}:
            return seq
    return 0
