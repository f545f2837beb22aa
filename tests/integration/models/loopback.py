"""A server that sends exactly the bytes that a test gives it, and builders for those bytes."""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass, field, replace

from outlast.core.context.messages import AssistantMessage, Prompt, ResultMessage, UserMessage
from outlast.models import Image, ModelSettings, resolve
from outlast.models.hosted import LEARNED

WIRES = ["openai", "openai-chat", "anthropic"]
PICTURE = Image(data=b"GIF89a")
HELLO = Prompt(instructions="Be brief.", messages=[UserMessage(text="Hello")])


@dataclass
class Heard:
    begun: int = 0
    deltas: list = field(default_factory=list)
    usages: list = field(default_factory=list)
    spoke: asyncio.Event = field(default_factory=asyncio.Event)

    def begin(self):
        self.begun += 1

    def text(self, delta):
        self.deltas.append(delta)
        self.spoke.set()

    def usage(self, so_far):
        self.usages.append(so_far)


@dataclass
class Request:
    target: str
    headers: dict
    raw: bytes

    @property
    def body(self):
        return json.loads(self.raw)


class Loopback:
    def __init__(self):
        self.requests = []
        self.handlers = []
        self.hung_up = asyncio.Event()
        self.gate = None
        self.refuse = lambda request: None  # or a status and a message, in place of the answer
        self.answer(b"")

    def answer(self, *chunks, status=200, headers=None, then="end"):
        """`then` is "end" for a whole response, "drop" to close the socket, or "hang"."""
        self._answer = chunks, status, headers or {}, then

    def model(self, wire, name="m", **settings):
        return resolve(f"{wire}:{name}", ModelSettings(**{"base_url": f"{self.url}/v1", **settings}))

    async def ask(self, wire, prompt=HELLO, **settings):
        self.heard = Heard()
        reply = await self.model(wire, **settings).complete(prompt, self.heard)
        assert "".join(self.heard.deltas) == reply.text
        return reply

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0, backlog=512)
        self.host = f"127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        self.url = f"http://{self.host}"
        return self

    async def __aexit__(self, *_):
        LEARNED.clear()  # The next server may get the same port.
        self._server.close()
        for handler in self.handlers:
            handler.cancel()
        await asyncio.gather(*self.handlers, return_exceptions=True)

    async def _serve(self, reader, writer):
        self.handlers.append(asyncio.current_task())
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while await self._respond(reader, writer):
                pass
        writer.close()
        self.hung_up.set()

    async def _respond(self, reader, writer):
        first, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
        seen = {name.lower(): value for name, _, value in (line.partition(": ") for line in lines)}
        self.requests.append(
            Request(first.split()[1], seen, await reader.readexactly(int(seen["content-length"])))
        )
        if self.gate:
            await self.gate.wait()
        chunks, status, headers, then = self._answer
        if refused := self.refuse(self.requests[-1]):
            said = {"message": refused[1]}
            body = said if self.requests[-1].target.endswith("/converse-stream") else {"error": said}
            status, chunks = refused[0], [json.dumps(body).encode()]
        head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        writer.write(f"HTTP/1.1 {status} X\r\ntransfer-encoding: chunked\r\n{head}\r\n".encode())
        for chunk in filter(None, chunks):
            writer.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            await writer.drain()
            # The client gets turns to read, so that each chunk arrives alone.
            for _ in range(3):
                await asyncio.sleep(0)
        if then == "hang":
            await reader.read()
        if then == "end":
            writer.write(b"0\r\n\r\n")
        return then == "end"


def sse(*events):
    lines = (event if isinstance(event, str) else json.dumps(event, ensure_ascii=False) for event in events)
    return "".join(f"data: {line}\n\n" for line in lines).encode(errors="backslashreplace")


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def block(index, start, *deltas):
    return [
        {"type": "content_block_start", "index": index, "content_block": start},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
    ]


def text_block(index, *texts):
    return block(
        index, {"type": "text", "text": ""}, *({"type": "text_delta", "text": text} for text in texts)
    )


def use_block(index, call_id, name, *pieces):
    start = {"type": "tool_use", "id": call_id, "name": name, "input": {}}
    return block(index, start, *({"type": "input_json_delta", "partial_json": piece} for piece in pieces))


START = {"type": "message_start", "message": {"usage": {"input_tokens": 10, "output_tokens": 1}}}


def said(text, **fields):
    return {"type": "message", "content": [{"type": "output_text", "text": text}], **fields}


def used(call_id, **fields):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}", **fields}


def done(*items):
    return [{"type": "response.output_item.done", "item": item} for item in items]


def turn(*calls):
    return [AssistantMessage(calls=calls), *(ResultMessage(call_id=call.id, text="") for call in calls)]


def after(reply):
    answer = AssistantMessage(text=reply.text, calls=reply.calls, echo=reply.echo)
    stored = AssistantMessage.model_validate_json(answer.model_dump_json())
    return replace(HELLO, messages=[*HELLO.messages, stored, *turn(*reply.calls)[1:]])


def opening(wire, *texts):
    if wire == "openai":
        return sse(*({"type": "response.output_text.delta", "delta": text} for text in texts))
    if wire == "anthropic":
        return sse(START, *text_block(0, *texts))
    return sse(*(chunk(content=text) for text in texts))


def ending(wire, reason=None):
    if wire == "openai":
        response = {
            "usage": {"input_tokens": 10, "output_tokens": 5},
            "incomplete_details": {"reason": reason},
        }
        return sse({"type": "response.incomplete" if reason else "response.completed", "response": response})
    if wire == "anthropic":
        usage = {"input_tokens": None, "output_tokens": 5}
        delta = {"type": "message_delta", "delta": {"stop_reason": reason or "end_turn"}, "usage": usage}
        return sse(delta, {"type": "message_stop"})
    usage = {"prompt_tokens": 10, "completion_tokens": 5}
    return sse(chunk(reason or "stop"), {"choices": [], "usage": usage}, "[DONE]")


def saying(wire, *texts):
    return opening(wire, *texts) + ending(wire)
