"""Server-sent events as an ASGI response."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, MutableMapping
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

# FastAPI sends what a route returns as it is only if that is one of Starlette's responses.
if TYPE_CHECKING or find_spec("starlette"):
    from starlette.responses import Response
else:
    Response = object

_KEEP_ALIVE_SECONDS = 15
_HEADERS = {
    "content-type": "text/event-stream",
    "cache-control": "no-cache, no-transform",
    "x-accel-buffering": "no",
}
_Message = MutableMapping[str, Any]


class EventStream(Response):
    """Return it from a route of FastAPI or Starlette, or call it as an ASGI application.

    In any other framework, iterate over it for the body, and send its `status_code` and `raw_headers`.
    When the browser goes away the stream stops, and the run goes on.
    """

    def __init__(self, chunks: AsyncGenerator[str], headers: Mapping[str, str], status: int = 200) -> None:
        self._chunks, self.status_code, self.background = chunks, status, None
        self.raw_headers = [
            (name.encode(), value.encode()) for name, value in {**_HEADERS, **headers}.items()
        ]

    async def __aiter__(self) -> AsyncGenerator[bytes]:
        async with contextlib.aclosing(self._chunks):
            while True:
                chunk = asyncio.ensure_future(anext(self._chunks, ""))
                try:
                    while not (await asyncio.wait([chunk], timeout=_KEEP_ALIVE_SECONDS))[0]:
                        yield b": keep-alive\n\n"
                finally:
                    await _stop(chunk)
                if not chunk.result():
                    return
                yield chunk.result().encode()

    async def __call__(
        self,
        scope: _Message,
        receive: Callable[[], Awaitable[_Message]],
        send: Callable[[_Message], Awaitable[None]],
    ) -> None:
        async def respond() -> None:
            await send(
                {"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers}
            )
            async with contextlib.aclosing(aiter(self)) as body:
                async for chunk in body:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body", "body": b""})

        async def until_gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = asyncio.create_task(respond()), asyncio.create_task(until_gone())
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await _stop(*tasks)
        # Some servers say that the browser has gone by raising from `send`.
        with contextlib.suppress(OSError):
            for task in done:
                task.result()
        if self.background:
            await self.background()


async def _stop(*tasks: asyncio.Future[Any]) -> None:
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
