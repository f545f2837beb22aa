"""The campaign's webhook."""

import contextlib

from aiohttp import web


@contextlib.asynccontextmanager
async def receiver(notifications):
    """Append each body to the list. It yields the variables that send a worker's notifications here."""

    async def receive(request):
        notifications.append(await request.json())
        return web.Response()

    app = web.Application()
    app.router.add_post("/", receive)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        url = f"http://127.0.0.1:{runner.addresses[0][1]}/"
        yield {"OUTLAST_WEBHOOK_URL": url, "OUTLAST_WEBHOOK_SECRET": "not-a-real-secret"}
    finally:
        await runner.cleanup()
