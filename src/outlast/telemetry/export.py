"""Sending one signal from the store. A cursor moves only once its batch has been taken."""

import asyncio
import contextlib
import logging
import random
import time
import uuid
from dataclasses import dataclass, field, replace
from itertools import islice

import sqlalchemy as sa

from outlast.core.log import entries as e
from outlast.store import Store, cursors
from outlast.store.cursors import Cursor
from outlast.store.database import OUTAGES
from outlast.store.queries import read_entries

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
class _Load:
    """A batch, and where it leaves the cursors."""

    spans: list[tuple[str, Span]] = field(default_factory=list)
    moved: list[Cursor] = field(default_factory=list)
    finished: list[Cursor] = field(default_factory=list)
    entries: int = 0


class ExportLoop:
    """Each signal has its own, so a backend that refuses one still gets the others, once."""

    def __init__(self, store: Store, signal: Signal, sink: Sink, *, content: bool) -> None:
        self.signal, self.sink = signal, sink
        self._database, self._content = store.database, content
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
                level = logging.DEBUG if isinstance(error, OUTAGES) else logging.ERROR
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
            waiting = await self._database.read(lambda c: cursors.behind(c, self.signal, None))
        for first in range(0, len(waiting), _MAX_RUNS):
            if not await self._catch_up(waiting[first : first + _MAX_RUNS]):
                return False
        return True

    async def _catch_up(self, run_ids: list[str]) -> bool:
        def lease(connection: sa.Connection) -> list[Cursor]:
            return cursors.lease(connection, self.signal, due, self._holder)

        while due := await self._database.read(lambda c: cursors.behind(c, self.signal, run_ids)):
            held = await self._database.write(lease)
            # Another worker has the rest, and may have read them before their last entries were written.
            for run_id in set(due) - {each.run_id for each in held}:
                self.mark(run_id)
            if not held:
                break
            size = self._size
            if (load := await self._ship(held)) is None:
                return False
            # Only a full batch leaves any behind. Entries that have come since wait for the next tick.
            if load.entries < size:
                break
        return True

    async def _ship(self, held: list[Cursor]) -> _Load | None:
        renewing = asyncio.create_task(self._renew(held))
        try:
            load = await self._database.read(lambda c: self._load(c, held))
            sent = not load.spans or await asyncio.to_thread(self.sink.send, load.spans)
        finally:
            renewing.cancel()
        # A batch may have been refused for its size.
        self._size = min(2 * self._size, _MAX_ENTRIES) if sent else max(self._size // 2, 1)
        moved, finished = (load.moved, load.finished) if sent else (held, [])
        while True:
            # To give up here would be to send the batch again.
            with contextlib.suppress(*OUTAGES):
                await self._database.write(lambda c: cursors.release(c, moved, finished, self._holder))
                return load if sent else None
            await asyncio.sleep(TICK_SECONDS)

    async def _renew(self, held: list[Cursor]) -> None:
        while True:
            await asyncio.sleep(cursors.LEASE.total_seconds() / 4)
            with contextlib.suppress(*OUTAGES):
                await self._database.write(lambda c: cursors.renew(c, held, self._holder))

    def _load(self, connection: sa.Connection, held: list[Cursor]) -> _Load:
        load = _Load()
        # In no fixed order, so that a run whose spans are refused does not lead every batch.
        for cursor in random.sample(held, len(held)):
            trail, seq, over = Tracing.model_validate_json(cursor.trail), cursor.seq, False
            for entry in islice(
                read_entries(connection, cursor.run_id, after=seq), self._size - load.entries
            ):
                ended = trail.take(entry)
                if not self._content:
                    trail.forget_content(*ended)
                load.spans += [(cursor.trace_id, span) for span in ended]
                load.entries, seq = load.entries + 1, entry.seq
                if over := isinstance(entry, e.Ended):
                    break
            (load.finished if over else load.moved).append(
                replace(cursor, seq=seq, trail=trail.model_dump_json())
            )
        return load
