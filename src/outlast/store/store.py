"""`Store`: all that the rest of Outlast, and its users, read from the database or write outside a run."""

import asyncio
import json
import logging
from collections.abc import Callable, Collection, Coroutine, Iterable, Sequence
from datetime import datetime, timedelta
from itertools import count, islice
from typing import Any, Concatenate

from outlast import settings
from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_TEXT
from outlast.base.records import InputModel, as_duration
from outlast.base.sqlite_files import wipe_free_space
from outlast.core.log import entries as e
from outlast.core.log.prompts import RecordedPrompt
from outlast.core.log.receipts import Receipt
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.outcomes import RunResult, Summary
from outlast.core.protocol.requests import Request
from outlast.core.protocol.signals import Signed

from . import (
    agents,
    audit,
    beats,
    cursors,
    deltas,
    explaining,
    forks,
    holds,
    ledger,
    objects,
    payloads,
    projection,
    queries,
    views,
    workspaces,
)
from .audit import Verification
from .database import Database, P, Query, T, with_store_errors
from .errors import StoreUnavailable
from .health import Health, HealthQuery, read_health
from .journal import Journal
from .prune import Pruned, prune, removed_at
from .queries import Kinds, Labels, Place, RunFilter, read_entries
from .records import RunInfo, ToolCall, trace_calls
from .tree import heads_above
from .upgrade import project_outdated

_WARN_EVERY = 60
logger = logging.getLogger("outlast")


def _reads(query: Query[P, T]) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]:
    """A method of `Store` that runs the query on a reader. It takes the query's arguments but the first."""
    return lambda store, /, *args, **kwargs: store.database.read(query, *args, **kwargs)


def _writes(query: Query[P, T]) -> Callable[Concatenate["Store", P], Coroutine[Any, Any, T]]:
    """The same, in a write transaction."""
    return lambda store, /, *args, **kwargs: store.database.write(query, *args, **kwargs)


class Store:
    """The record of every run. Reading it needs no Temporal and no worker.

    A call raises `StoreUnavailable` while the database is down, and `StoreError` if the database refuses it.

    Args:
        url: A database URL. Unset: `OUTLAST_STORE`, or else SQLite in Outlast's data folder.
        keys: What encrypts its content: one key, or during a rotation the new and then the old.
            Unset: `OUTLAST_STORE_KEY`.
    """

    def __init__(
        self, url: str | None = None, *, keys: str | bytes | Sequence[str | bytes] | None = None
    ) -> None:
        keys = settings.store_keys() if keys is None else [keys] if isinstance(keys, str | bytes) else keys
        self.database = Database(url or settings.store_url(), keys, project_outdated)
        self.journal = Journal(self.database)
        self._id: str | None = None
        self._screening: dict[str, bool] = {}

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
            self._id = await self.database.read(queries.store_id)
        return self._id

    async def ready(self) -> None:
        """Open the store. A server that is down is waited for, and a file that cannot be used raises."""
        for tries in count():
            try:
                await self.id()
            except StoreUnavailable as error:
                if not self.database.shared:
                    raise
                if tries % _WARN_EVERY == 0:
                    logger.warning("Waiting for %r: %s", self, error.reason)
                await asyncio.sleep(1)
            else:
                return

    async def info(self, run_id: str) -> RunInfo:
        """Raises `RunNotFound`, as does everything else that takes a run's id."""
        return await self.database.read(queries.run_info, run_id)

    async def runs(self, wanted: RunFilter | None = None, *, limit: int | None = 100) -> list[RunInfo]:
        """Newest first."""
        return await self.database.read(queries.list_runs, wanted or RunFilter(), limit)

    async def ending(self, run_id: str) -> e.Ended | None:
        return await self.database.read(queries.ending, run_id)

    async def result(self, run_id: str) -> RunResult | None:
        """None until the run ends."""
        return ended.result if (ended := await self.ending(run_id)) else None

    async def summary(self, run_id: str) -> Summary | None:
        """None until the run ends."""
        return ended.summary if (ended := await self.ending(run_id)) else None

    async def entries(
        self, run_id: str, *, after: int = 0, kinds: Collection[str] | None = None, limit: int | None = None
    ) -> list[e.Entry]:
        await self.info(run_id)
        return await self.entries_if_any(run_id, after, limit, kinds)

    async def tool_calls(self, run_id: str) -> list[ToolCall]:
        """Every attempted call in order, with its decision, result and timing."""
        await self.info(run_id)
        return await self.database.read(
            lambda c: trace_calls(queries.uncut(c, run_id, each) for each in read_entries(c, run_id))
        )

    async def prompt(self, run_id: str, turn: int, *, attempt: int | None = None) -> RecordedPrompt:
        """What the model was given for a turn: at its last attempt, or at that one, counted from 1."""
        return await self.database.read(explaining.read_prompt, run_id, turn, attempt)

    async def receipt(self, run_id: str) -> Receipt | None:
        """None until the run ends. Keep it outside the store, and it shows any later change to the record."""
        ended = await self.ending(run_id)
        return await self.database.read(audit.make_receipt, run_id, ended) if ended else None

    async def verify(self, what: str | Receipt) -> Verification:
        """Check a run's audit chain, or a receipt and the chain that it pins."""
        if isinstance(what, Receipt):
            return await self.database.read(audit.verify, what.run_id, what)
        await self.info(what)
        return await self.database.read(audit.verify, what)

    async def health(self, wanted: HealthQuery | None = None) -> list[Health]:
        return await self.database.read(read_health, wanted or HealthQuery())

    async def spend(
        self, *, labels: Labels = None, since: datetime | None = None, until: datetime | None = None
    ) -> ledger.Spent:
        """What the model calls made from `since` and before `until` cost, in runs with all the labels."""
        return await self.database.read(ledger.spend, labels, since, until)

    async def requests(
        self,
        run_id: str | None = None,
        *,
        labels: Labels = None,
        limit: int | None = None,
        after: Place = None,
    ) -> list[Request]:
        """The open requests, oldest first. `after` is the `opened_at` and id of the last one already seen."""
        return await self.database.read(queries.open_requests, run_id, labels, limit, after)

    async def request(self, request_id: str) -> tuple[Request, e.Decided | None] | None:
        """A request, open or not, with the decision that closed it."""
        return await self.database.read(queries.find_request, request_id)

    async def prune(
        self,
        run_ids: Iterable[str] | None = None,
        *,
        older_than: timedelta | float | str | None = None,
        dry_run: bool = False,
    ) -> Pruned:
        """Remove ended runs for good, each with its sub-agents.

        Args:
            older_than: How long ago a run must have ended. With `run_ids`, a run must fit both.
            dry_run: Say what would be removed, and change nothing.
        """
        age = (
            None if older_than is None else as_duration(older_than, "The age of the runs to prune", zero=True)
        )
        return await prune(self.database, run_ids, age, dry_run=dry_run)

    # What follows is for the rest of Outlast, and is not documented for users.

    infos = _reads(queries.run_infos)
    whole_entry = _reads(queries.whole_entry)
    endings = _reads(queries.endings)
    count_open_requests = _reads(queries.count_open_requests)
    stop_flags = _reads(queries.stop_flags)
    release_hold = _writes(holds.release)
    removed_at = _reads(removed_at)
    heads_above = _reads(heads_above)
    forks_of = _reads(forks.forks_of)
    read_fork = _reads(forks.read_fork)
    read_deltas = _reads(deltas.read_deltas)
    write_deltas = _writes(deltas.write_deltas)
    enqueue = _writes(projection.enqueue)
    announce = _writes(agents.announce)

    put_objects = _writes(objects.put)
    last_checkpoint = _reads(objects.last_checkpoint)
    set_beats = _writes(beats.set_beats)
    last_beat = _reads(beats.last_beat)

    entries_as_json = _reads(views.entries_as_json)
    first_and_last_start = _reads(views.first_and_last_start)
    start_of_turn = _reads(views.start_of_turn)
    cancellation = _reads(views.cancellation)
    turns = _reads(explaining.read_turns)
    prompt_part = _reads(explaining.prompt_part)
    start_before = _reads(views.start_before)
    suggestions = _reads(views.suggestions)
    used = _reads(views.used)
    series = _reads(views.series)

    cursors_of = _reads(cursors.current)
    runs_to_export = _reads(cursors.behind)
    lease_cursors = _writes(cursors.lease)
    renew_cursors = _writes(cursors.renew)
    release_cursors = _writes(cursors.release)

    async def read_objects(self, function: Callable[[objects.Objects], T]) -> T:
        """Call the function on a thread, with the files and folders of checkpoints."""
        return await self.database.read(lambda connection: function(objects.Objects(connection)))

    async def ping(self) -> None:
        """Read the list of runs without queueing behind other reads, so that only an outage makes it slow."""

        def read() -> None:
            with self.database.connect() as connection:
                queries.run_infos(connection, [""])

        await with_store_errors(asyncio.to_thread(read))

    async def claim_folder(self, run_id: str, host: str | None, folder: str) -> bool:
        """Whether the run is alone in using it. Of two that claim it at once, at most one is."""
        await self.database.write(workspaces.note_use, run_id, host, folder)
        return not await self.database.read(workspaces.used_by_others, run_id, host, folder)

    async def wipe_free_space(self) -> None:
        """Leave no byte of what was deleted in a SQLite store's files."""
        for file in self.database.files:
            await asyncio.to_thread(wipe_free_space, file)

    async def entries_if_any(
        self, run_id: str, after: int, limit: int | None, kinds: Kinds = None
    ) -> list[e.Entry]:
        """As `entries`, but a run that the store does not have has none."""
        return await self.database.read(lambda c: list(islice(read_entries(c, run_id, after, kinds), limit)))

    async def last_entries(self, run_id: str, before: int | None, kinds: Kinds, limit: int) -> list[e.Entry]:
        """The last ones whose `seq` is below `before`, in order."""
        return list(map(e.read_entry, await self.entries_as_json(run_id, None, before, kinds, limit)))

    async def whole_result(self, run_id: str, seq: int) -> e.Returned | None:
        """The result that this entry holds, with its text uncut."""
        return entry if isinstance(entry := await self.whole_entry(run_id, seq), e.Returned) else None

    async def hold(self, run_id: str, given: RunInput) -> None:
        """Keep the run that this input resumes or forks from being pruned, until `release`."""
        if needs := holds.needed_by(run_id, given):
            await self.database.write(holds.hold, run_id, needs, given)

    async def release(self, run_id: str, given: RunInput) -> None:
        if holds.needed_by(run_id, given):
            await self.database.write(holds.release, run_id)

    async def screens(self, run_id: str, agent: str = "") -> bool | None:
        """Whether an `on_input` hook may read what the run is sent. None if no worker has had its agent."""
        try:
            self._screening, agent = await self.database.read(agents.screening, run_id, agent)
        except StoreUnavailable:
            # Where no agent has such a hook, signals need no store.
            if set(self._screening.values()) == {False}:
                return False
            raise
        return self._screening.get(agent)

    async def pack(self, run_id: str, given: InputModel, *, seal: bool | None = None) -> dict[str, Any]:
        """The payload as plain JSON. One that is large or sealed goes through the store.

        Unless `seal` says, a signal is sealed if it has text that a hook may have to see.
        """
        if (size := len(json.dumps(payload := payloads.as_json(given)))) > 8 * MAX_TEXT:
            raise InvalidInput(f"The payload is larger than {8 * MAX_TEXT:,} bytes of JSON.")
        if seal is None:
            seal = isinstance(given, Signed) and given.has_text and await self.screens(run_id) is not False
        if seal or size > payloads.INLINE:
            return await self.database.write(payloads.pack, run_id, payload, seal=seal)
        return payload

    async def unpack(self, run_id: str, payload: object) -> payloads.Unpacked:
        """The JSON that a caller gave to `pack`, or what `repack` has put in its place."""
        if payloads.is_packed(payload):
            return await self.database.read(payloads.unpack, run_id, payload)
        return payloads.Unpacked(payload)

    async def repack(self, run_id: str, payload: object, left: InputModel, blocked: str | None) -> None:
        """Put what the hooks have `left` in the place of what `pack` stored, if it stored anything."""
        if payloads.key_of(payload):
            await self.database.write(payloads.replace, run_id, payload, payloads.as_json(left), blocked)
