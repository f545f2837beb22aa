"""Temporal as the console sees it. A read waits only a moment for it, and goes on without it."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Hashable, Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Generic, TypeVar
from urllib.parse import quote

from temporalio.client import Client
from temporalio.service import RPCError

from outlast.base.errors import OutlastError
from outlast.client import Runs
from outlast.client.queued import Queued, queued_for
from outlast.store import RunInfo, Store

from .access import Refused

T = TypeVar("T")

_FRESH_SECONDS = 2
_CACHE_SECONDS = 30
_WAIT_SECONDS = 0.1
_CALL_SECONDS = 5
_PROBE = timedelta(seconds=2)
# A worker's poll lasts up to a minute, and the next follows at once.
_POLL = timedelta(seconds=75)


class _Cache(Generic[T]):
    """Answers that are asked for again once stale. While a new one is slow to come, the last stands."""

    def __init__(self) -> None:
        self._known: dict[Hashable, tuple[float, T | None]] = {}
        self._asking: dict[Hashable, asyncio.Task[None]] = {}

    async def get(self, key: Hashable, ask: Callable[[], Awaitable[T]], unknown: T | None = None) -> T | None:
        if key not in self._asking:
            if key in self._known and time.monotonic() - self._known[key][0] < _FRESH_SECONDS:
                return self._known[key][1]
            self._asking[key] = asyncio.create_task(self._refresh(key, ask))
        await asyncio.wait([self._asking[key]], timeout=_WAIT_SECONDS)
        return self._known.get(key, (0, unknown))[1]

    async def _refresh(self, key: Hashable, ask: Callable[[], Awaitable[T]]) -> None:
        try:
            answer = None
            with contextlib.suppress(RPCError, TimeoutError, OutlastError):
                async with asyncio.timeout(_CALL_SECONDS):
                    answer = await ask()
            now = time.monotonic()
            self._known = {
                key: cached for key, cached in self._known.items() if now - cached[0] < _CACHE_SECONDS
            }
            self._known[key] = (now, answer)
        finally:
            del self._asking[key]


class Temporal:
    """The store, and a Temporal server that may come and go.

    Args:
        find: Gives a client if the server is up.
        start: Gives a client when a change needs one and `find` has none.
        find_ui: Gives the address of that server's web UI.
        task_queue: Where new runs go. A resume or a fork stays on its run's.
    """

    def __init__(
        self,
        store: Store,
        find: Callable[[], Awaitable[Client | None]],
        *,
        start: Callable[[], Awaitable[Client]] | None = None,
        find_ui: Callable[[Client], str | None] = lambda _: None,
        task_queue: str = "outlast",
    ) -> None:
        self.store, self.task_queue = store, task_queue
        self.ui_url: str | None = None
        self._find, self._start, self._find_ui = find, start, find_ui
        self._client: Client | None = None
        self._namespace = "default"
        self._up: _Cache[Client | None] = _Cache()
        self._polled: _Cache[bool] = _Cache()
        self._reconciled: _Cache[bool] = _Cache()
        self._queued: _Cache[dict[str, list[Queued] | None]] = _Cache()

    async def runs(self) -> Runs | None:
        """For reading. None while Temporal is down."""
        client = await self._up.get(None, self.probe, self._client)
        return Runs(client, store=self.store, via="console") if client else None

    async def needed(self, task_queue: str | None = None) -> Runs:
        """For a change, which cannot do without Temporal."""
        client = await self.probe() or (await self._start() if self._start else None)
        if client is None:
            raise Refused(503, "Temporal is not answering, so nothing was changed. Try again once it is up.")
        return Runs(client, store=self.store, task_queue=task_queue, via="console")

    async def reconcile(self, run_ids: Iterable[str]) -> bool:
        """Whether Temporal had closed any of these live runs, which have now ended in the store too."""
        ids = frozenset(run_ids)
        if not ids or not (runs := await self.runs()):
            return False
        return bool(await self._reconciled.get(ids, partial(runs.reconcile, ids)))

    async def workers(self, infos: Iterable[RunInfo]) -> dict[str, bool | None]:
        """Whether a worker polls each live run's task queue, where that is known."""
        queues = list({info.task_queue for info in infos if info.state != "ended" and info.task_queue})
        if not queues or not (runs := await self.runs()):
            return {}

        async def polled(queue: str) -> bool:
            last = await runs.last_poll(queue)
            return last is not None and datetime.now(UTC) - last < _POLL

        answers = await asyncio.gather(*(self._polled.get(queue, partial(polled, queue)) for queue in queues))
        return dict(zip(queues, answers, strict=True))

    async def queued(self, info: RunInfo) -> list[Queued] | None:
        """What waits for a worker, or None if Temporal does not say.

        That includes what may reach a sub-agent from the runs above it: decisions, and a cancel.
        """
        if not (runs := await self.runs()):
            return None
        with contextlib.suppress(RPCError, TimeoutError, OutlastError):
            async with asyncio.timeout(_CALL_SECONDS):
                found = await queued_for(runs.client, self.store, info)
                while info.parent_id and info.state != "ended":
                    info = await self.store.info(info.parent_id)
                    above = await queued_for(runs.client, self.store, info)
                    found += [each for each in above if each.signal in ("decide", "cancel")]
            return sorted(found, key=lambda each: each.at)
        return None

    async def queued_lately(self, infos: Sequence[RunInfo]) -> dict[str, list[Queued] | None]:
        """`queued` for each run of a list, as of a moment ago."""
        ids = tuple(info.run_id for info in infos)

        async def ask() -> dict[str, list[Queued] | None]:
            return dict(zip(ids, await asyncio.gather(*map(self.queued, infos)), strict=True))

        return await self._queued.get(frozenset(ids), ask) or {}

    def link(self, run_id: str) -> str | None:
        path = f"namespaces/{quote(self._namespace, safe='')}/workflows/{quote(run_id, safe='')}"
        return f"{self.ui_url.rstrip('/')}/{path}" if self.ui_url else None

    async def probe(self) -> Client | None:
        """A client, if the server answers now."""
        if client := self._client:
            with contextlib.suppress(RPCError):
                await client.service_client.check_health(timeout=_PROBE)
                return client
        # The embedded server may come back on another port.
        self._client = client = await self._find()
        if client:
            self._namespace, self.ui_url = client.namespace, self._find_ui(client)
        return client
