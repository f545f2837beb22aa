"""A scripted model behind real HTTP, which speaks Chat Completions, Responses and Anthropic Messages."""

import asyncio
import threading
from dataclasses import replace

from aiohttp import web

from outlast.models.hosted import LEARNED
from support.model_requests import Request
from support.replies import Error, call, calls, error, raw_call, say
from support.vendor_rules import refusal
from support.wires import BY_PATH

__all__ = ["ModelServer", "Request", "call", "calls", "error", "raw_call", "say"]


class ModelServer:
    """Use it in a `with` block. It runs in its own thread, so it also serves subprocesses and blocking code.

    Tell it what to answer with `script(...)`, or set `respond` to a function from a `Request` to a reply.
    An exception in that function answers 400 and is raised again when the block ends.
    """

    api_key = "sk-test-not-a-real-key"

    def __init__(self, *, keep_requests=True):
        self.respond = lambda request: say("Done.")
        self.window = None  # prompts of more tokens get the vendor's overflow error
        self.keep_requests = keep_requests
        self.requests = []
        self.count = 0  # every request, kept or not
        self.billed = (0, 0)  # input and output tokens of every stream that began
        self.closed = 0  # streams that the client closed early
        self.invalid = []  # why each invalid request was refused
        self._bugs = []

    def script(self, *replies):
        """Answer with these in order. The last one repeats."""
        waiting = list(replies)
        self.respond = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]

    @property
    def env(self):
        return {
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": self.api_key,
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": self.api_key,
        }

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="model-server", daemon=True)
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._start(), self._loop).result()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._runner.cleanup(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
        LEARNED.clear()  # The next server may get the same port.
        if self._bugs:
            raise self._bugs[0]

    async def _start(self):
        app = web.Application(client_max_size=0)
        for path in BY_PATH:
            app.router.add_post(path, self._handle)
        self._runner = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=0.01)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=2048).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def _handle(self, http):
        request = Request(http.path, http.headers, await http.read())
        if self.keep_requests:
            self.requests.append(request)
        self.count += 1
        wire = BY_PATH[http.path](request, self.count)
        reply = self._choose(request, wire)
        if isinstance(reply, Error):
            return web.json_response(wire.envelope(reply), status=reply.status, headers=reply.headers)
        return await self._stream(http, wire, reply)

    def _choose(self, request, wire):
        if fault := request.fault():
            self.invalid.append(fault)
            return error(400, fault)
        if refused := refusal(request):
            self.invalid.append(refused.message)
            return refused
        if self.window is not None and request.tokens > self.window:
            return wire.overflow(self.window)
        try:
            return self.respond(request)
        except Exception as bug:
            self._bugs.append(bug)
            return error(400, f"the test's `respond` raised {bug!r}")

    async def _stream(self, http, wire, reply):
        written = len(reply.text) + sum(len(name + arguments) for name, arguments in reply.calls)
        usage = reply.usage or (wire.request.tokens, max(1, written // 4))
        self.billed = (self.billed[0] + usage[0], self.billed[1] + usage[1])
        if reply.cut:
            reply = replace(reply, text=reply.text[: len(reply.text) // 2])
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        try:
            await asyncio.sleep(reply.delay)
            await response.prepare(http)
            await response.write("".join(wire.content(reply, usage)).encode())
            if reply.hang:
                await asyncio.Event().wait()
            if reply.cut:
                http.transport.close()
            else:
                stop = reply.stop or ("tool_use" if reply.calls else "end_turn")
                await response.write_eof("".join(wire.ending(stop, usage)).encode())
        except ConnectionError:
            self.closed += 1
        except asyncio.CancelledError:
            self.closed += 1
            raise
        return response
