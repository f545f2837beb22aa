"""Telemetry that is on: it gives each new segment its cursors, and runs a pump for each signal."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping

from opentelemetry import trace

from outlast.base.text import digest
from outlast.core.log import entries as e
from outlast.store import Store, cursors, schema
from outlast.store.cursors import Cursor
from outlast.store.database import OUTAGES
from outlast.store.journal import Transaction
from outlast.store.queries import read_entries

from .config import Route, Signal, captures_content
from .export import ExportLoop
from .sinks import ForeignProvider, Logs, Metrics, Sink, Traces
from .spans import call_span_id
from .tracing import Tracing

_SINKS: dict[Signal, Callable[[Route], Sink]] = {"traces": Traces, "logs": Logs, "metrics": Metrics}
_FLUSH_SECONDS = 5
logger = logging.getLogger("outlast")


class Exporter:
    def __init__(self, store: Store, routes: Mapping[Signal, Route]) -> None:
        self._store = store
        self.pumps: dict[Signal, ExportLoop] = {}
        for signal, route in routes.items():
            content = signal == "traces" and captures_content()
            try:
                self.pumps[signal] = ExportLoop(store, signal, _SINKS[signal](route), content=content)
            except ForeignProvider as provider:
                logger.warning(
                    "Runs are not traced: the global %s gives no tracer of opentelemetry-sdk, "
                    "so spans could not keep their ids. Use that package's TracerProvider.",
                    provider,
                )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        closing = asyncio.Event()
        pumping = asyncio.gather(*(pump.run(closing) for pump in self.pumps.values()))
        self._store.journal.observers.append(self)
        try:
            yield
        finally:
            self._store.journal.observers.remove(self)
            closing.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(pumping, _FLUSH_SECONDS)
            await asyncio.gather(*(asyncio.to_thread(pump.sink.close) for pump in self.pumps.values()))

    def started(self, tx: Transaction, entry: e.Started) -> None:
        if trail := self._trail(tx, entry):
            saved = trail.model_dump_json()
            new = (
                Cursor(tx.run_id, entry.segment, each, trail.trace_id, entry.seq - 1, saved)
                for each in self.pumps
            )
            cursors.add(tx.connection, new)

    def committed(self, run_id: str) -> None:
        for pump in self.pumps.values():
            pump.mark(run_id)

    async def span_of(self, run_id: str, call: int) -> contextlib.AbstractContextManager[object]:
        """What makes the call's span the current one, if its run is traced."""
        if (pump := self.pumps.get("traces")) and isinstance(pump.sink, Traces):
            with contextlib.suppress(*OUTAGES):
                for cursor in await self._store.database.read(lambda c: cursors.current(c, run_id)):
                    span_id = call_span_id(cursor.trace_id, run_id, cursor.segment, call)
                    return trace.use_span(pump.sink.span(cursor.trace_id, span_id))
        return contextlib.nullcontext()

    def _trail(self, tx: Transaction, entry: e.Started) -> Tracing | None:
        """None for a sub-agent whose parent is not exported."""
        if entry.lineage is None:
            # A fork has its source's first entry, and is told from an earlier run of its id by its birth.
            store_id = tx.connection.scalars(schema.identity.select()).one()
            origin = (store_id, tx.run_id, tx.state.first.execution, tx.state.born.isoformat())
            return Tracing(trace_id=digest(*origin)[:32], run_id=tx.run_id, segment=entry.segment)
        parent_id = entry.lineage.parent_id
        for above in cursors.current(tx.connection, parent_id):
            for spawn in read_entries(tx.connection, parent_id, kinds=["spawn"]):
                if isinstance(spawn, e.Spawned) and spawn.run_id == tx.run_id:
                    parent = call_span_id(above.trace_id, parent_id, above.segment, spawn.call)
                    return Tracing(
                        trace_id=above.trace_id, run_id=tx.run_id, segment=entry.segment, parent=parent
                    )
        return None
