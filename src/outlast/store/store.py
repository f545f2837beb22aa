"""The store's public face."""

import asyncio
import json
import logging
from collections.abc import Collection, Iterable, Mapping
from datetime import timedelta
from itertools import count, islice
from typing import Any

import sqlalchemy as sa

from outlast import settings
from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_TEXT
from outlast.base.records import InputModel
from outlast.core.log import entries as e
from outlast.core.log.receipts import Receipt
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.outcomes import Halt, RunResult, Summary
from outlast.core.protocol.requests import Request

from . import audit, holds, projection, queries, schema
from .audit import Verification
from .blobs import BLOB_KEY, get_blob, put_blob
from .database import OUTAGES, Database
from .deltas import Delta, write_deltas
from .health import Health, HealthQuery, read_health
from .journal import Journal
from .prune import Pruned, prune
from .queries import RunFilter
from .records import RunInfo, ToolCall, trace_calls

_INLINE = 64 * 1024
_WARN_EVERY = 60
logger = logging.getLogger("outlast")


class Store:
    """The record of every run. Reading it needs no Temporal and no worker.

    Args:
        url: A database URL. Unset: `OUTLAST_STORE`, or else SQLite in Outlast's data folder.
    """

    def __init__(self, url: str | None = None) -> None:
        self.database = Database(url or settings.store_url())
        self.journal = Journal(self.database)
        self._id: str | None = None

    @classmethod
    def of(cls, store: "Store | str | None") -> "Store":
        return store if isinstance(store, Store) else cls(store)

    def __repr__(self) -> str:
        return f"Store({str(self.database.url)!r})"

    def close(self) -> None:
        self.database.close()

    async def id(self) -> str:
        """What tells this store from every other."""
        if self._id is None:
            self._id = await self.database.read(lambda c: c.scalars(sa.select(schema.identity.c.id)).one())
        return self._id

    async def ready(self) -> None:
        """Open the store. A server that is down is waited for, and a file that cannot be used raises."""
        for tries in count():
            try:
                await self.id()
            except OUTAGES as error:
                if not self.database.shared:
                    raise
                if tries % _WARN_EVERY == 0:
                    logger.warning("Waiting for %r: %s", self, getattr(error, "orig", error))
                await asyncio.sleep(1)
            else:
                return

    async def info(self, run_id: str) -> RunInfo:
        """Raises `RunNotFound`, as does everything else that takes a run's id."""
        return await self.database.read(lambda c: queries.run_info(c, run_id))

    async def runs(self, wanted: RunFilter | None = None, *, limit: int | None = 100) -> list[RunInfo]:
        """Newest first."""
        return await self.database.read(lambda c: queries.list_runs(c, wanted or RunFilter(), limit))

    async def ending(self, run_id: str) -> e.Ended | None:
        return await self.database.read(lambda c: queries.ending(c, run_id))

    async def result(self, run_id: str) -> RunResult | None:
        """None until the run ends."""
        return ended.result if (ended := await self.ending(run_id)) else None

    async def summary(self, run_id: str) -> Summary | None:
        """None until the run ends."""
        return ended.summary if (ended := await self.ending(run_id)) else None

    async def entries(
        self, run_id: str, *, after: int = 0, kinds: Collection[str] | None = None, limit: int | None = None
    ) -> list[e.Entry]:
        def read(connection: sa.Connection) -> list[e.Entry]:
            queries.run_info(connection, run_id)
            return list(islice(queries.read_entries(connection, run_id, after=after, kinds=kinds), limit))

        return await self.database.read(read)

    async def tool_calls(self, run_id: str) -> list[ToolCall]:
        """Every attempted call in order, with its decision, result and timing."""

        def whole(connection: sa.Connection, entry: e.Entry) -> e.Entry:
            if isinstance(entry, e.Returned) and entry.parcel:
                return entry.replace(text=queries.whole_result(connection, run_id, entry))
            return entry

        await self.info(run_id)
        return await self.database.read(
            lambda c: trace_calls(whole(c, each) for each in queries.read_entries(c, run_id))
        )

    async def receipt(self, run_id: str) -> Receipt | None:
        """None until the run ends. Keep it outside the store, and it shows any later change to the record."""
        ended = await self.ending(run_id)
        return await self.database.read(lambda c: audit.make_receipt(c, run_id, ended)) if ended else None

    async def verify(self, what: str | Receipt) -> Verification:
        """Check a run's audit chain, or a receipt and the chain that it pins."""
        if isinstance(what, Receipt):
            return await self.database.read(lambda c: audit.verify(c, what.run_id, what))
        await self.info(what)
        return await self.database.read(lambda c: audit.verify(c, what))

    async def health(self, wanted: HealthQuery | None = None) -> list[Health]:
        return await self.database.read(lambda c: read_health(c, wanted or HealthQuery()))

    async def requests(
        self, run_id: str | None = None, *, labels: Mapping[str, str] | None = None, limit: int | None = None
    ) -> list[Request]:
        """The open requests, oldest first."""
        return await self.database.read(lambda c: queries.open_requests(c, run_id, labels, limit))

    async def request(self, request_id: str) -> tuple[Request, e.Decided | None] | None:
        """A request, open or not, with the decision that closed it."""
        return await self.database.read(lambda c: queries.find_request(c, request_id))

    async def prune(
        self,
        run_ids: Iterable[str] | None = None,
        *,
        older_than: timedelta | None = None,
        dry_run: bool = False,
    ) -> Pruned:
        """Remove ended runs for good, each with its sub-agents.

        Args:
            older_than: How long ago a run must have ended. With `run_ids`, a run must fit both.
            dry_run: Say what would be removed, and change nothing.
        """
        return await prune(self.database, run_ids, older_than, dry_run=dry_run)

    async def endings(self, run_id: str) -> list[e.Ended]:
        """One for each segment that has ended."""
        return await self.database.read(lambda c: queries.endings(c, run_id))

    async def whole_result(self, run_id: str, seq: int) -> e.Returned | None:
        """The result that this entry holds, with its text uncut."""

        def read(connection: sa.Connection) -> e.Returned | None:
            entry = queries.entry_at(connection, run_id, seq)
            if not isinstance(entry, e.Returned):
                return None
            return entry.replace(text=queries.whole_result(connection, run_id, entry))

        return await self.database.read(read)

    async def stop_flags(self) -> dict[tuple[str, int], Halt]:
        """The segments that are stopping and have not yet ended."""
        return await self.database.read(queries.stop_flags)

    async def write_deltas(self, batch: Iterable[Delta]) -> None:
        await self.database.write(lambda c: write_deltas(c, batch))

    async def hold(self, run_id: str, given: RunInput) -> None:
        """Keep the run that this input resumes or forks from being pruned, until `release`."""
        if needs := holds.needed_by(run_id, given):
            await self.database.write(lambda c: holds.hold(c, run_id, needs, given))

    async def release(self, run_id: str, given: RunInput) -> None:
        if holds.needed_by(run_id, given):
            await self.database.write(lambda c: holds.release(c, run_id))

    async def enqueue(self, run_id: str, given: RunInput | None, task_queue: str) -> None:
        """List a run that has been started in Temporal, in case no worker begins it soon."""
        await self.database.write(lambda c: projection.enqueue(c, run_id, given, task_queue))

    async def pack(self, run_id: str, given: InputModel) -> dict[str, Any]:
        """The payload as plain JSON. A large one goes through the store and stays out of history."""
        payload = given.model_dump(mode="json", exclude_unset=True)
        if len(text := json.dumps(payload)) <= _INLINE:
            return payload
        if len(text) > 8 * MAX_TEXT:
            raise InvalidInput(f"The payload is larger than {8 * MAX_TEXT:,} bytes of JSON.")
        return {BLOB_KEY: await self.database.write(lambda c: put_blob(c, run_id, text))}

    async def unpack(self, run_id: str, payload: object) -> object:
        """The JSON that a caller gave to `pack`."""
        if not (
            isinstance(payload, dict) and isinstance(key := payload.get(BLOB_KEY), str) and key.isalnum()
        ):
            return payload
        if (text := await self.database.read(lambda c: get_blob(c, run_id, key))) is None:
            raise InvalidInput(
                "The payload is in another store than the worker's. Give both one OUTLAST_STORE."
            )
        return json.loads(text)
