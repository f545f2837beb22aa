"""Sending one signal from the store. A cursor moves only once its batch has been taken."""

import asyncio
import contextlib
import logging
import random
import time
import uuid
from dataclasses import dataclass, field, replace

from outlast.core.log import entries as e
from outlast.store import Store, StoreUnavailable
from outlast.store.cursors import LEASE, Cursor

from .config import Signal
from .sinks import Sink
from .spans import Span
from .tracing import Tracing

TICK_SECONDS = 1.0
SWEEP_SECONDS = 10.0
_LONGEST_PAUSE = 30.0
_MAX_ENTRIES = 500
_MAX_RUNS = 100
logger = logging.getLogger("outlast")


@dataclass(slots=True)
class _Batch:
    """Spans to send together, and where they leave the cursors."""

    spans: list[tuple[str, Span]] = field(default_factory=list)
    moved: list[Cursor] = field(default_factory=list)
    finished: list[Cursor] = field(default_factory=list)
    entries: int = 0


class ExportLoop:
    """Each signal has its own, so a backend that refuses one still gets the others, once."""

    def __init__(self, store: Store, signal: Signal, sink: Sink, *, content: bool) -> None:
        self.signal, self.sink = signal, sink
        self._store, self._content = store, content
        self._holder = uuid.uuid4().hex
        self._dirty: dict[str, None] = {}
        self._size = _MAX_ENTRIES

    def mark(self, run_id: str) -> None:
        self._dirty[run_id] = None

    async def run(self, closing: asyncio.Event) -> None:
        """Send until `closing` is set, and then once more."""
        pause, sweep_at, last = TICK_SECONDS, 0.0, False
        while not last:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(closing.wait(), pause)
            last, sweep = closing.is_set(), time.monotonic() >= sweep_at
            try:
                sent = await self.drain(sweep=sweep or last)
            except Exception as error:
                level = logging.DEBUG if isinstance(error, StoreUnavailable) else logging.ERROR
                logger.log(level, "The %s could not be exported.", self.signal, exc_info=True)
                sent = False
            if not sent and pause == TICK_SECONDS:
                logger.warning(
                    "The %s wait in the store until they can be exported. "
                    "If your backend takes none, set OTEL_%s_EXPORTER=none.",
                    self.signal,
                    self.signal.upper(),
                )
            pause = TICK_SECONDS if sent else min(2 * pause, _LONGEST_PAUSE)
            if sweep or not sent:
                sweep_at = time.monotonic() + SWEEP_SECONDS if sent else 0

    async def drain(self, *, sweep: bool) -> bool:
        """Send what the marked runs have, or with `sweep` any run. False if the sink refused a batch."""
        waiting, self._dirty = list(self._dirty), {}
        if sweep:
            waiting = await self._store.runs_to_export(self.signal, None)
        for first in range(0, len(waiting), _MAX_RUNS):
            if not await self._catch_up(waiting[first : first + _MAX_RUNS]):
                return False
        return True

    async def _catch_up(self, run_ids: list[str]) -> bool:
        while due := await self._store.runs_to_export(self.signal, run_ids):
            held = await self._store.lease_cursors(self.signal, due, self._holder)
            # Another worker has the rest, and may have read them before their last entries were written.
            for run_id in set(due) - {each.run_id for each in held}:
                self.mark(run_id)
            if not held:
                break
            size = self._size
            if (batch := await self._send(held)) is None:
                return False
            # Only a full batch leaves any behind. Entries that have come since wait for the next tick.
            if batch.entries < size:
                break
        return True

    async def _send(self, held: list[Cursor]) -> _Batch | None:
        renewing = asyncio.create_task(self._renew(held))
        try:
            batch = await self._read_batch(held)
            sent = not batch.spans or await asyncio.to_thread(self.sink.send, batch.spans)
        finally:
            renewing.cancel()
        # A batch may have been refused for its size.
        self._size = min(2 * self._size, _MAX_ENTRIES) if sent else max(self._size // 2, 1)
        moved, finished = (batch.moved, batch.finished) if sent else (held, [])
        while True:
            # To give up here would be to send the batch again.
            with contextlib.suppress(StoreUnavailable):
                await self._store.release_cursors(moved, finished, self._holder)
                return batch if sent else None
            await asyncio.sleep(TICK_SECONDS)

    async def _renew(self, held: list[Cursor]) -> None:
        while True:
            await asyncio.sleep(LEASE.total_seconds() / 4)
            with contextlib.suppress(StoreUnavailable):
                await self._store.renew_cursors(held, self._holder)

    async def _read_batch(self, held: list[Cursor]) -> _Batch:
        batch = _Batch()
        # In no fixed order, so that a run whose spans are refused does not lead every batch.
        for cursor in random.sample(held, len(held)):
            entries = await self._store.entries_if_any(cursor.run_id, cursor.seq, self._size - batch.entries)
            await asyncio.to_thread(self._add_spans, batch, cursor, entries)
        return batch

    def _add_spans(self, batch: _Batch, cursor: Cursor, entries: list[e.Entry]) -> None:
        tracing, seq, over = Tracing.model_validate_json(cursor.tracing), cursor.seq, False
        for entry in entries:
            ended = tracing.take(entry)
            if not self._content:
                tracing.forget_content(*ended)
            batch.spans += [(cursor.trace_id, span) for span in ended]
            batch.entries, seq = batch.entries + 1, entry.seq
            if over := isinstance(entry, e.Ended):
                break
        (batch.finished if over else batch.moved).append(
            replace(cursor, seq=seq, tracing=tracing.model_dump_json())
        )
