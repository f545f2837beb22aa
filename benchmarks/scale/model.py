"""A scripted model over Chat Completions. It runs in the benchmark's process, so the two share a clock."""

import asyncio
import json
import re
import socket
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

from aiohttp import web

_TASK = re.compile(rb"Play script (\d+)\.")
_CALL = re.compile(rb"call_(\d+)_\d+")

Call = tuple[str, Mapping[str, object]]


@dataclass(frozen=True)
class Reply:
    """`lines` of text spread over `seconds`, and then the calls. A line holds the time that it was sent.

    `text` comes after the lines.
    """

    calls: Sequence[Call] = ()
    seconds: float = 0
    lines: int = 1
    text: str = ""


@dataclass
class Script:
    """The replies of one run, after which the model answers, and when each request came.

    While it is `revoked`, its key is refused. `heard` is called at each request.
    """

    task: str
    replies: Sequence[Reply]
    arrivals: list[float] = field(default_factory=list)
    prompts: list[bytes] | None = None
    revoked: bool = False
    heard: Callable[[], object] = lambda: None


class Model:
    def __init__(self, address: str) -> None:
        self.address = address
        self._scripts: list[Script] = []
        self.refusals = 0
        self._taken: deque[float] | None = None

    def limit(self, a_second: int) -> None:
        """Refuse a request when so many were taken in the last second."""
        self._taken = deque([0.0] * a_second, maxlen=a_second)

    def script(self, *replies: Reply) -> Script:
        self._scripts.append(Script(f"Play script {len(self._scripts)}.", replies))
        return self._scripts[-1]

    async def complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.read()
        if self._taken:
            if time.time() - self._taken[0] < 1:
                self.refusals += 1
                return web.json_response({"error": "Slow down."}, status=429, headers={"retry-after": "1"})
            self._taken.append(time.time())
        turn, reply = 0, Reply()
        if task := _TASK.search(body):
            script = self._scripts[int(task[1])]
            script.arrivals.append(time.time())
            script.heard()
            if script.revoked:
                return web.json_response({"error": "The key is revoked."}, status=401)
            if script.prompts is not None:
                script.prompts.append(body)
            # A request without tools asks for a summary.
            if b'"tools"' in body:
                turn = max(map(int, _CALL.findall(body)), default=0)
                reply = script.replies[turn] if turn < len(script.replies) else reply
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):
            await response.prepare(request)
            await _stream(response, reply, turn + 1, len(body) // 4)
        return response


async def _stream(response: web.StreamResponse, reply: Reply, turn: int, tokens: int) -> None:
    async def send(delta: object, finish: str | None = None, **more: object) -> None:
        chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more}
        await response.write(f"data: {json.dumps(chunk)}\n\n".encode())

    start = time.monotonic()
    for line in range(1, reply.lines + 1):
        await send({"content": f"sent {time.time():.4f}\n"})
        await asyncio.sleep(start + reply.seconds * line / reply.lines - time.monotonic())
    for at in range(0, len(reply.text), 16):
        await send({"content": reply.text[at : at + 16]})
    for n, (name, arguments) in enumerate(reply.calls):
        function = {"name": name, "arguments": json.dumps(arguments)}
        await send({"tool_calls": [{"index": n, "id": f"call_{turn}_{n}", "function": function}]})
    usage = {"prompt_tokens": tokens, "completion_tokens": 10}
    await send({}, "tool_calls" if reply.calls else "stop", usage=usage)
    await response.write(b"data: [DONE]\n\n")


def reading(pages: int, *, seconds: float = 0, lines: int = 1) -> list[Reply]:
    """One call of `page` a turn."""
    return [Reply([("page", {"n": n})], seconds, lines) for n in range(pages)]


@asynccontextmanager
async def serve_model() -> AsyncIterator[Model]:
    listener = socket.create_server(("127.0.0.1", 0))
    model = Model(f"http://127.0.0.1:{listener.getsockname()[1]}/v1")
    app = web.Application(client_max_size=2**28)
    app.add_routes([web.post("/v1/chat/completions", model.complete)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    await web.SockSite(runner, listener, backlog=2048).start()
    try:
        yield model
    finally:
        await runner.cleanup()
