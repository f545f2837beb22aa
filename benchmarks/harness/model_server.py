"""A model that answers at once, over Chat Completions on loopback. Run this file to serve it.

Asked to "Read N pages.", it calls `page` N times, once a turn, and then answers. It finds its place by
searching the request's bytes, so a long prompt costs it next to nothing.
"""

import asyncio
import json
import re
import socket
from collections.abc import Iterator, Mapping

from aiohttp import web

ANSWER = "Every page is read."
_TASK = re.compile(rb"Read (\d+) pages\.")
_STREAM = re.compile(rb'"stream": ?true')
_HEAD = {"id": "chatcmpl-1", "created": 1, "model": "gpt-4o"}


def task(pages: int) -> str:
    return f"Read {pages} pages."


class Model:
    def __init__(self) -> None:
        self.requests = self.prompt_bytes = 0

    async def complete(self, request: web.Request) -> web.Response:
        body = await request.read()
        self.requests += 1
        self.prompt_bytes += len(body)
        if not (asked := _TASK.search(body)):
            raise web.HTTPBadRequest(text="The prompt does not say how many pages to read.")
        message: dict[str, object] = {"role": "assistant", "content": ANSWER}
        finish, read = "stop", body.count(b'"tool_call_id"')
        if read < int(asked[1]):
            function = {"name": "page", "arguments": json.dumps({"n": read + 1})}
            call = {"index": 0, "id": f"call_{read + 1}", "type": "function", "function": function}
            message, finish = {"role": "assistant", "content": None, "tool_calls": [call]}, "tool_calls"
        tokens = len(body) // 4
        usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
        if _STREAM.search(body):
            return web.Response(
                text="".join(_events(message, finish, usage)), content_type="text/event-stream"
            )
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return web.json_response({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": usage})

    async def tally(self, request: web.Request) -> web.Response:
        """The requests and their bytes since the last tally."""
        counts = [self.requests, self.prompt_bytes]
        self.requests = self.prompt_bytes = 0
        return web.json_response(counts)


def _events(message: Mapping[str, object], finish: str, usage: Mapping[str, int]) -> Iterator[str]:
    for fields in (
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
        {"choices": [], "usage": usage},
    ):
        yield f"data: {json.dumps({**_HEAD, 'object': 'chat.completion.chunk', **fields})}\n\n"
    yield "data: [DONE]\n\n"


async def serve() -> None:
    model, app = Model(), web.Application(client_max_size=2**28)
    app.add_routes([web.post("/v1/chat/completions", model.complete), web.post("/tally", model.tally)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    print(f"Serving a model at http://127.0.0.1:{listener.getsockname()[1]}")
    await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
