"""A run as a stream: its entries, with the model's text and tools' output among them as they arrive."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import Literal

from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.store import Store

_PAGE = 500
_POLL_SECONDS = 0.1


class TextDelta(Record):
    """More of a reply. The deltas since the last `model_call` or reset add up to its text."""

    kind: Literal["text"] = "text"
    text: str


class TextReset(Record):
    """The reply so far is void: its stream broke, or it was a tool call written as text."""

    kind: Literal["text_reset"] = "text_reset"


class ToolOutput(Record):
    """More of what a running call has printed. It is a preview: the call's result is the record.

    Attributes:
        seq: That of the latest entry before it.
    """

    kind: Literal["output"] = "output"
    seq: int
    call: int
    tool: str
    text: str


Event = e.Entry | TextDelta | TextReset | ToolOutput


class Cursor:
    """A reader's place in a run. It needs only the store."""

    def __init__(self, run_id: str, after: int = 0) -> None:
        self.run_id = run_id
        # The entry at `after` is read too: it may be the model call whose text is streaming.
        self.seq, self._after = max(after - 1, 0), after
        self._claim: e.ModelCalled | None = None
        self._shown: list[str] = []
        self._length = 0
        # Each running call's dispatch, and how much of its output has been given.
        self._running: dict[int, tuple[e.Dispatched, int]] = {}

    async def read(self, store: Store) -> list[Event]:
        """What is new, up to a page of it."""
        entries = await store.entries_if_any(self.run_id, self.seq, _PAGE)
        events = [event for entry in entries for event in self._take(entry) if entry.seq > self._after]
        if self._claim and len(entries) < _PAGE:
            events += self._show(await store.read_deltas(self.run_id, self._claim.seq, self._length))
        for call, (claim, length) in list(self._running.items()) if len(entries) < _PAGE else ():
            if text := await store.read_deltas(self.run_id, claim.seq, length):
                self._running[call] = claim, length + len(text)
                events.append(ToolOutput(seq=self.seq, call=call, tool=claim.tool, text=text))
        return events

    def _take(self, entry: e.Entry) -> Iterator[Event]:
        self.seq = entry.seq
        if isinstance(entry, e.Dispatched):
            self._running[entry.call] = entry, 0
        elif isinstance(entry, e.Returned | e.Sleeping | e.Spawned):
            self._running.pop(entry.call, None)
        elif isinstance(entry, e.Ended):
            self._running.clear()
        if isinstance(entry, e.ModelCalled | e.Replied | e.ModelFailed) and entry.purpose in e.SPOKEN:
            if not isinstance(entry, e.ModelCalled):
                void = entry.call_in_text or (isinstance(entry, e.ModelFailed) and entry.retry_at)
                text = "" if void else entry.text
                if not text.startswith("".join(self._shown)):
                    self._length = 0
                    yield TextReset()
                yield from self._show(text[self._length :])
            self._claim = entry if isinstance(entry, e.ModelCalled) else None
            self._shown, self._length = [], 0
        yield entry

    def _show(self, text: str) -> Iterator[TextDelta]:
        if text:
            self._shown.append(text)
            self._length += len(text)
            yield TextDelta(text=text)


async def stored_events(store: Store, run_id: str, after: int = 0) -> AsyncIterator[Event]:
    """What `Run.events` gives, for a reader that has no Temporal."""
    cursor = Cursor(run_id, after)
    while True:
        info = await store.info(run_id)
        for event in await cursor.read(store):
            yield event
        if cursor.seq >= info.seq:
            if info.state == "ended":
                return
            await asyncio.sleep(_POLL_SECONDS)
