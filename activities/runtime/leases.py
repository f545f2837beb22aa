"""Showing other workers that a call which began in a local activity is still running.

Temporal has no heartbeats for such a call until a regular attempt reaches its worker and joins it. That
attempt may go to another worker, which must not take the call for lost. So the first worker leaves a beat in
the store. Once an attempt has joined, the beat is that attempt's number, and Temporal's heartbeats decide.
"""

import asyncio
import contextlib
import secrets
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from outlast.base.text import digest
from outlast.core.log.entries import Dispatched
from outlast.store import Store, StoreError

# How long a beat may stay the same.
_PATIENCE_SECONDS = 6
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 1


class Leases:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._held: dict[tuple[str, int], Callable[[], int]] = {}
        self._held_before: set[tuple[str, int]] = set()
        self._written: dict[str, str] = {}
        self._thread = ThreadPoolExecutor(1, "outlast-leases")
        self._writing: Future[None] | None = None

    @contextlib.contextmanager
    def holding(self, run_id: str, claim: Dispatched, joined: Callable[[], int]) -> Iterator[None]:
        """`joined` gives the number of the last attempt to join the call, or 0."""
        if claim.attempt == 0:
            self._held[run_id, claim.seq] = joined
        try:
            yield
        finally:
            self._held.pop((run_id, claim.seq), None)

    def renew(self) -> None:
        """The watchdog's thread calls this twice a second. A call that it sees only once costs no write."""
        if self._writing and not self._writing.done():
            return
        held = self._held.copy()
        beats = {
            _name(*key): str(joined() or f"beat {secrets.token_hex(4)}")
            for key, joined in held.items()
            if key in self._held_before
        }
        self._held_before = set(held)
        if beats != self._written:
            self._writing = self._thread.submit(self._write, beats)

    def _write(self, beats: dict[str, str]) -> None:
        changed = {name: beat for name, beat in beats.items() if beat != self._written.get(name)}
        with contextlib.suppress(StoreError):
            asyncio.run(self._store.set_beats(dict.fromkeys(self._written.keys() - beats.keys()) | changed))
            self._written = beats

    async def wait_out(self, run_id: str, claim: Dispatched, is_open: Callable[[], Awaitable[bool]]) -> int:
        """Wait while another worker runs the call. Returns the number of the attempt that has it, or 0."""
        name, beat, silent, pause = _name(run_id, claim.seq), "", 0.0, _FIRST_PAUSE
        # Only pauses count, since time in which this worker could not look says nothing of the other.
        while silent < _PATIENCE_SECONDS and not beat.isdigit():
            await asyncio.sleep(pause)
            if not await is_open():
                return 0
            last, beat = beat, await self._store.last_beat(name) or ""
            silent, pause = silent + pause if beat == last else 0, min(pause * 1.1, _LONGEST_PAUSE)
        # Its worker may be dead, and then nobody else would remove it.
        await self._store.set_beats({name: None})
        return int(beat) if beat.isdigit() else 0


def _name(run_id: str, seq: int) -> str:
    return digest(run_id, str(seq))
