"""A server that receives webhooks."""

import contextlib
import json

from aiohttp import web


class Receiver:
    def __init__(self):
        self.got, self.down, self.refused = [], False, 0

    async def take(self, request):
        if self.down:
            self.refused += 1
            return web.Response(status=503)
        self.got.append((dict(request.headers), await request.read()))
        return web.Response()

    def events(self):
        return [json.loads(body)["event"] for _, body in self.got]


@contextlib.asynccontextmanager
async def receiving():
    receiver, app = Receiver(), web.Application()
    app.router.add_post("/hook/hunter2", receiver.take)
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    receiver.url = f"http://127.0.0.1:{runner.addresses[0][1]}/hook/hunter2"
    try:
        yield receiver
    finally:
        await runner.cleanup()
