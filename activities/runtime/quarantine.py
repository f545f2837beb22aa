"""Finding out which call kills its worker.

Every call in a process dies with it, so two deaths prove nothing. The third try runs alone, and only if it
dies too is the call blamed.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

# How long a suspect and the other calls wait for each other.
_PATIENCE_SECONDS = 10


class Quarantine:
    def __init__(self) -> None:
        self._suspects: set[asyncio.Future[None]] = set()
        self._others: set[asyncio.Future[None]] = set()

    @contextlib.asynccontextmanager
    async def enter(self, *, suspect: bool) -> AsyncIterator[None]:
        """Suspects always take turns with each other."""
        before, others = set(self._suspects), set(self._others)
        mine = self._suspects if suspect else self._others
        mine.add(done := asyncio.get_running_loop().create_future())
        try:
            if before:
                await asyncio.wait(before, timeout=None if suspect else _PATIENCE_SECONDS)
            if suspect and others:
                await asyncio.wait(others, timeout=_PATIENCE_SECONDS)
            yield
        finally:
            mine.remove(done)
            done.set_result(None)
