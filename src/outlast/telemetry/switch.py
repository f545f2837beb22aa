"""A worker's telemetry, which does nothing while no signal is on."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TYPE_CHECKING, TypeVar

from outlast.store import Store

from .config import Route, Signal, routes

if TYPE_CHECKING:
    from .exporter import Exporter

T = TypeVar("T")

logger = logging.getLogger("outlast")


class Telemetry:
    def __init__(self, store: Store, *, on: bool = True) -> None:
        self._store, self._routes = store, routes if on else dict[Signal, Route]
        self._exporter: Exporter | None = None
        # Bad settings are refused now. Later, the error would hang `async with Worker(...)`.
        self._routes()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        try:
            if chosen := self._routes():
                self._exporter = await asyncio.to_thread(self._build, chosen)
        except Exception:
            logger.exception("OpenTelemetry could not be set up, so this worker exports nothing.")
        try:
            async with self._exporter.running() if self._exporter else contextlib.nullcontext():
                yield
        finally:
            self._exporter = None

    def _build(self, chosen: dict[Signal, Route]) -> "Exporter":
        from .exporter import Exporter

        return Exporter(self._store, chosen)

    async def in_call(self, run_id: str, call: int, work: Callable[[], Awaitable[T]]) -> T:
        """Do the work with the call's `execute_tool` span as the current one."""
        if self._exporter is None:
            return await work()
        with await self._exporter.span_of(run_id, call):
            return await work()
