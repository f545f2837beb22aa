"""Answers for a store that has frozen, where a request would otherwise wait without end."""

import asyncio
import contextlib

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outlast.base.errors import OutlastError
from outlast.store import Store, StoreUnavailable

from .guard import problem

STORE_DOWN = "The store is not answering."
_SLOW_SECONDS = 1.0
_PING_SECONDS = 5.0


class Watchdog:
    """A read may take any time while the store answers a ping. A change begins only after one."""

    def __init__(self, app: ASGIApp, store: Store) -> None:
        self._app, self._store = app, store
        self._ping: asyncio.Task[bool] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if not scope["path"].startswith("/api/") or scope["path"] == "/api/me":
            await self._app(scope, receive, send)
        elif scope["method"] in ("GET", "HEAD"):
            await self._read(scope, receive, send)
        elif await self._answers():
            await self._app(scope, receive, send)
        else:
            refusal = problem(503, f"{STORE_DOWN} Nothing was changed. Try again once it is up.")
            await refusal(scope, receive, send)

    async def _read(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def watch() -> None:
            await asyncio.sleep(_SLOW_SECONDS)
            while await self._answers():  # noqa: ASYNC110
                await asyncio.sleep(_SLOW_SECONDS)
            limit.reschedule(0)

        async def answer(message: Message) -> None:
            watching.cancel()
            await send(message)

        try:
            async with asyncio.timeout(None) as limit:
                watching = asyncio.create_task(watch())
                try:
                    await self._app(scope, receive, answer)
                finally:
                    watching.cancel()
        except TimeoutError:
            if not limit.expired():
                raise
            await problem(503, STORE_DOWN)(scope, receive, send)

    async def _answers(self) -> bool:
        """All who ask share one ping, so a frozen store holds one thread."""
        if self._ping is None or self._ping.done():
            self._ping = asyncio.create_task(self._pinged())
        done, _ = await asyncio.wait([self._ping], timeout=_PING_SECONDS)
        return any(ping.result() for ping in done)

    async def _pinged(self) -> bool:
        # Any other error is an answer, and the route explains it.
        with contextlib.suppress(OutlastError):
            try:
                await self._store.ping()
            except StoreUnavailable:
                return False
        return True
