"""The sandboxes that a worker holds for its runs, and when each ends."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

from temporalio.client import Client
from temporalio.service import RPCError

from outlast.base.text import canonical, digest
from outlast.core.context.sandbox import SandboxState
from outlast.core.log.state import RunState
from outlast.core.policy.gate import Facts, judge
from outlast.core.policy.policy import Gate
from outlast.core.policy.taint import Taint
from outlast.executions import OPEN, describe
from outlast.store import Store
from outlast.store.errors import StoreUnavailable
from outlast.toolkit._jobs.folders import Folders
from outlast.toolkit._jobs.job import Job
from outlast.toolkit._jobs.session import Session
from outlast.toolkit.paths import command_states

_SWEEP_SECONDS = 1
# Temporal is asked about runs that have jobs at every fifth sweep. Idle runs and caches wait longer.
_ASK_EVERY, _TIDY_EVERY = 5, 600
_ASK_TIMEOUT = timedelta(seconds=5)
# With thousands of waiting runs, asking after them all each second would keep the store busy.
_SECONDS_A_RUN = 0.01
logger = logging.getLogger("outlast")


@dataclass(frozen=True, slots=True)
class SandboxOwner:
    """A run, as far as its sandbox goes.

    Attributes:
        key: Differs for every run, even one with a reused id, and for each time that a run is resumed.
        sharing: Runs share a cache only when all of this is the same.
    """

    run_id: str
    segment: int
    key: str
    sharing: Callable[[], str]
    expected: SandboxState

    @classmethod
    def of(cls, state: RunState) -> "SandboxOwner":
        first, segment, limits = state.first, state.segment.started.segment, tuple(state.limits)
        place, lineage = state.prepared or state.lineage, state.lineage
        same = [
            place and place.workspace,
            lineage and lineage.agents,
            first.agent,
            state.labels,
            first.context,
        ]
        return cls(
            state.run_id,
            segment,
            digest(state.run_id, first.execution, str(segment)),
            lambda: digest(canonical(same), *(each.model_dump_json() for each in limits)),
            state.sandbox,
        )


class _Held(NamedTuple):
    owner: SandboxOwner
    session: Session


class Sandboxes:
    """A run gets its sandbox at its first command.

    Attributes:
        terms: For each background job, its call and what the policy made of that as it started.
    """

    def __init__(self, store: Store, home: Path) -> None:
        self._store = store
        self._folders = Folders.of(store, home)
        self.terms = WeakKeyDictionary[Job, tuple[Facts, object]]()
        self._held: dict[str, _Held] = {}
        self._opening: dict[str, asyncio.Task[Session]] = {}

    async def open(self, owner: SandboxOwner) -> Session:
        held = self._held.get(owner.run_id)
        if held and held.owner.key == owner.key and held.session.continues(owner.expected):
            if not held.session.cache.exists():
                await asyncio.to_thread(self._folders.cache, owner.run_id, held.owner.sharing())
            return held.session
        if owner.run_id not in self._opening:
            self._opening[owner.run_id] = asyncio.create_task(self._open(owner))
        return await asyncio.shield(self._opening[owner.run_id])

    async def _open(self, owner: SandboxOwner) -> Session:
        try:
            await self.end(owner.run_id)
            folder = await asyncio.to_thread(self._folders.claim, owner.run_id, owner.key)
            cache = await asyncio.to_thread(self._folders.cache, owner.run_id, owner.sharing())
            self._held[owner.run_id] = _Held(owner, session := Session(folder, cache, owner.expected))
            return session
        finally:
            del self._opening[owner.run_id]

    async def end(self, run_id: str, segment: int | None = None) -> None:
        """End the run's sandbox here, unless it is that of another segment than the one given."""
        if (held := self._held.get(run_id)) and segment in (None, held.owner.segment):
            del self._held[run_id]
            await held.session.aclose()
            await asyncio.to_thread(self._folders.discard, held.session.folder)

    async def stop_background(self, run_id: str, why: str) -> None:
        await asyncio.to_thread(self._folders.stop_background, run_id, why)

    async def review(self, run_id: str, gate: Gate, taint: Taint) -> None:
        """Stop the jobs that began on easier terms than they would get now."""
        for job in held.session.running() if (held := self._held.get(run_id)) else ():
            if (began := self.terms.get(job)) and _terms(gate, began[0], taint) != began[1]:
                await job.stop("because the policy has become stricter since it began. Start it again")

    @contextlib.asynccontextmanager
    async def running(self, client: Client) -> AsyncIterator[None]:
        sweeping = asyncio.create_task(self._sweep(client))
        try:
            yield
        finally:
            for task in (tasks := [sweeping, *self._opening.values()]):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
            held, self._held = self._held, {}
            await asyncio.gather(*(each.session.aclose() for each in held.values()))
            await asyncio.to_thread(self._folders.close)

    async def _sweep(self, client: Client) -> None:
        """A run can end on another worker, or be erased or terminated, with no word to this one."""
        for sweep in count():
            try:
                if tidy := sweep % _TIDY_EVERY == 0:
                    await self._tidy(client)
                await self._end_finished(client)
                if sweep % _ASK_EVERY == 0:
                    await self._end_terminated(client, idle_too=tidy)
            except (StoreUnavailable, RPCError):
                pass
            except Exception:
                logger.exception("Sandboxes could not be cleared away.")
            await asyncio.sleep(max(_SWEEP_SECONDS, len(self._held) * _SECONDS_A_RUN))

    async def _end_finished(self, client: Client) -> None:
        asked = dict(self._held)
        infos = await self._store.infos(asked) if asked else {}
        for run_id, held in asked.items():
            if (info := infos.get(run_id)) and info.state != "ended" and info.segment == held.owner.segment:
                await held.session.rest()
            else:
                await self.end(run_id, held.owner.segment)
                await (self._release(client, run_id) if info else self._tidy(client))

    async def _end_terminated(self, client: Client, *, idle_too: bool) -> None:
        """The store has no ending for such a run until somebody looks at it."""
        for run_id, held in list(self._held.items()):
            if idle_too or held.session.running():
                described = await describe(client, run_id, _ASK_TIMEOUT)
                if described and described.status not in OPEN:
                    await self.end(run_id, held.owner.segment)
                    await self._release(client, run_id)

    async def _release(self, client: Client, run_id: str) -> None:
        """Clear up after the commands of a run that was terminated or erased, and so had no last step."""
        if folders := await asyncio.to_thread(command_states, run_id):
            described = await describe(client, run_id, _ASK_TIMEOUT)
            if not (described and described.status in OPEN):
                # Only a machine that has run a shell waits for this import.
                from outlast.toolkit._shell.watching import abandon

                for folder in folders:
                    await asyncio.to_thread(abandon, folder)

    async def _tidy(self, client: Client) -> None:
        """Remove what killed workers left, old caches, and the caches that a removed run could write to."""
        await asyncio.to_thread(self._folders.remove_abandoned)
        for folder, run_ids, old in await asyncio.to_thread(list, self._folders.caches()):
            in_use = not run_ids.isdisjoint(self._held)
            for run_id in run_ids.difference(self._held):
                await self._release(client, run_id)
            if (old and not in_use) or len(await self._store.infos(run_ids)) < len(run_ids):
                await asyncio.to_thread(self._folders.discard, folder)


@dataclass(slots=True)
class SandboxCall:
    """One call's way to its run's sandbox."""

    sandboxes: Sandboxes
    owner: SandboxOwner
    gate: Gate
    facts: Facts
    taint: Taint
    _session: Session | None = None

    async def open(self) -> Session:
        self._session = await self.sandboxes.open(self.owner)
        return self._session

    def close(self) -> SandboxState | None:
        """The sandbox as the call has left it, if that is news to the run's record."""
        if self._session is None:
            return None
        state = self._session.state()
        for number in state.jobs.keys() - self.owner.expected.jobs.keys():
            terms = self.facts, _terms(self.gate, self.facts, self.taint)
            self.sandboxes.terms.setdefault(self._session.jobs[number], terms)
        return None if state == self.owner.expected else state


def _terms(gate: Gate, facts: Facts, taint: Taint) -> object:
    """A job keeps the mounts that it began with, and one with a network can send what later calls write."""
    return gate.limits, judge(gate, facts, taint).interlock
