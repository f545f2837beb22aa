"""Telemetry that is on: it gives each new segment its cursors, and runs an export loop for each signal."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping

from opentelemetry import trace

from outlast.base.text import digest
from outlast.core.log import entries as e
from outlast.store import Store, StoreUnavailable
from outlast.store.cursors import Cursor
from outlast.store.journal import Transaction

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
        self._loops: dict[Signal, ExportLoop] = {}
        for signal, route in routes.items():
            content = signal == "traces" and captures_content()
            try:
                self._loops[signal] = ExportLoop(store, signal, _SINKS[signal](route), content=content)
            except ForeignProvider as provider:
                logger.warning(
                    "Runs are not traced: the global %s gives no tracer of opentelemetry-sdk, "
                    "so spans could not keep their ids. Use that package's TracerProvider.",
                    provider,
                )

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        closing = asyncio.Event()
        exporting = asyncio.gather(*(loop.run(closing) for loop in self._loops.values()))
        self._store.journal.observers.append(self)
        try:
            yield
        finally:
            self._store.journal.observers.remove(self)
            closing.set()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(exporting, _FLUSH_SECONDS)
            await asyncio.gather(*(asyncio.to_thread(loop.sink.close) for loop in self._loops.values()))

    def started(self, tx: Transaction, entry: e.Started) -> None:
        if tracing := self._begin_tracing(tx, entry):
            place = (tracing.trace_id, entry.seq - 1, tracing.model_dump_json())
            tx.add_cursors(Cursor(tx.run_id, entry.segment, signal, *place) for signal in self._loops)

    def committed(self, run_id: str) -> None:
        for loop in self._loops.values():
            loop.mark(run_id)

    async def span_of(self, run_id: str, call: int) -> contextlib.AbstractContextManager[object]:
        """What makes the call's span the current one, if its run is traced."""
        if (loop := self._loops.get("traces")) and isinstance(loop.sink, Traces):
            with contextlib.suppress(StoreUnavailable):
                for cursor in await self._store.cursors_of(run_id):
                    span_id = call_span_id(cursor.trace_id, run_id, cursor.segment, call)
                    return trace.use_span(loop.sink.span(cursor.trace_id, span_id))
        return contextlib.nullcontext()

    def _begin_tracing(self, tx: Transaction, entry: e.Started) -> Tracing | None:
        """None for a sub-agent whose parent is not exported."""
        if entry.lineage is None:
            # A fork has its source's first entry, and is told from an earlier run of its id by its birth.
            origin = (tx.store_id(), tx.run_id, tx.state.first.execution, tx.state.born.isoformat())
            return Tracing(trace_id=digest(*origin)[:32], run_id=tx.run_id, segment=entry.segment)
        parent_id = entry.lineage.parent_id
        for above in tx.cursors(parent_id):
            for spawn in tx.spawns(parent_id):
                if spawn.run_id == tx.run_id:
                    parent = call_span_id(above.trace_id, parent_id, above.segment, spawn.call)
                    return Tracing(
                        trace_id=above.trace_id, run_id=tx.run_id, segment=entry.segment, parent=parent
                    )
        return None
