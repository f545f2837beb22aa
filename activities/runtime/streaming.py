"""A reply or a tool's output, on its way to the store and so to watchers."""

import asyncio
import contextlib

from outlast.base.redaction import MARGIN, Redactor
from outlast.base.text import scrub
from outlast.core.spending.usage import Usage
from outlast.store import Store
from outlast.store.deltas import Delta
from outlast.store.errors import StoreUnavailable

_FLUSH_SECONDS = 0.04
# With hundreds of streams, writing each that often would take the time that their runs need.
_SECONDS_A_STREAM = 0.001
_MAX_LIVE_OUTPUT = 256 * 1024


class LiveReply:
    """The `Stream` of one model call. `stored` says whether any of its text has gone to the store."""

    def __init__(self, writer: "DeltaWriter", run_id: str, claim: int, *, shown: bool) -> None:
        self.begun = False
        self.so_far = Usage()
        self.stored = False
        self._writer, self._run_id, self._claim, self._shown = writer, run_id, claim, shown
        self._pieces: list[str] = []
        self._taken = self._position = 0

    def begin(self) -> None:
        self.begun = True

    def text(self, delta: str) -> None:
        self.begun = True
        if delta and self._shown:
            self._pieces.append(delta)
            self._writer.add(self)

    def usage(self, so_far: Usage) -> None:
        self.begun, self.so_far = True, so_far

    def close(self) -> str:
        """Stop passing text on, and return all of it."""
        self._shown = False
        self._writer.remove(self)
        return "".join(self._pieces)

    def take(self) -> Delta:
        delta = Delta(self._run_id, self._claim, self._position, "".join(self._pieces[self._taken :]))
        self._taken, self._position, self.stored = len(self._pieces), self._position + len(delta.text), True
        return delta


class LiveOutput:
    """What a tool shows as it works. It goes on in whole lines, so that no secret is cut in two."""

    def __init__(self, writer: "DeltaWriter", run_id: str, claim: int, redactor: Redactor) -> None:
        self._live, self._redactor = LiveReply(writer, run_id, claim, shown=True), redactor
        self._loop = asyncio.get_running_loop()
        self._before = self._held = ""
        self._room = _MAX_LIVE_OUTPUT

    def write(self, text: str) -> None:
        """Any thread may call this."""
        self._loop.call_soon_threadsafe(self._write, text)

    def close(self) -> None:
        self._live.close()

    def _write(self, text: str) -> None:
        if self._room <= 0:
            return
        new, self._room = scrub(text[: self._room]), self._room - len(text)
        if end := max(new.rfind("\n"), new.rfind("\r")) + 1:
            lines, self._held = self._held + new[:end], ""
            self._live.text(self._redactor.error(self._redactor.part(self._before, lines, "")))
            self._before = (self._before + lines)[-MARGIN:]
        self._held += new[end:]
        if self._room <= 0:
            self._live.text("[… the rest comes with the result …]\n")


class DeltaWriter:
    """Writes the new text of all of a worker's streams in one transaction, a moment after it arrives."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiting: set[LiveReply] = set()
        self._task: asyncio.Task[None] | None = None

    def add(self, reply: LiveReply) -> None:
        self._waiting.add(reply)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._flush())

    def remove(self, reply: LiveReply) -> None:
        self._waiting.discard(reply)

    async def _flush(self) -> None:
        batch: list[Delta] = []
        while self._waiting:
            await asyncio.sleep(max(_FLUSH_SECONDS, len(batch) * _SECONDS_A_STREAM))
            batch, self._waiting = [reply.take() for reply in self._waiting], set()
            if batch:
                # Watchers that miss some text get it with the whole reply.
                with contextlib.suppress(StoreUnavailable):
                    await self._store.write_deltas(batch)
