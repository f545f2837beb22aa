"""A test's client, with its worker and its stand-in for people."""

import asyncio
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic

from temporalio.client import Client

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.client import OpenRequest, Run, Runs
from outlast.core.protocol.outcomes import Output, RunResult
from outlast.store import RunFilter, Store, ToolCall

from .deciders import Decider
from .supervisor import Supervisor

_POLL_SECONDS = 0.02


@dataclass(frozen=True, kw_only=True)
class Trial(Generic[Output]):
    """What came of one run.

    Attributes:
        calls: Every call that the run attempted, in order.
        requests: Every request that was raised, by any run of the test's worker.
        kills: How many workers were killed.
        rollovers: How many times the run continued as new.
    """

    result: RunResult[Output]
    calls: list[ToolCall]
    requests: list[OpenRequest]
    kills: int
    rollovers: int


class Session(Runs):
    """The `Runs` that `Environment.serve` gives."""

    def __init__(
        self,
        client: Client,
        store: Store,
        task_queue: str,
        agents: Iterable[Agent],
        supervisor: Supervisor | None,
    ) -> None:
        super().__init__(client, store=store, task_queue=task_queue, agents=agents)
        self._supervisor = supervisor
        self._asked: dict[str, OpenRequest] = {}
        self._sleeps: set[tuple[str, int]] = set()

    async def kill_worker(self) -> None:
        """SIGKILL the worker now, and start another."""
        if self._supervisor is None:
            raise InvalidInput("The worker is in the test's own process. Pass crash=[] to give it another.")
        await self._supervisor.kill()

    async def trial(self, run: Run[Output]) -> Trial[Output]:
        """Wait for the run to end, and gather what a test asserts on."""
        return Trial(
            result=await run.result(),
            calls=await run.tool_calls(),
            requests=list(self._asked.values()),
            kills=self._supervisor.kills if self._supervisor else 0,
            rollovers=await self._rollovers(run.id),
        )

    async def attend(self, decide: Decider | None) -> None:
        """Put each request to the decider once, until this is cancelled."""
        while True:
            if new := [each for each in await self.store.requests() if each.request_id not in self._asked]:
                await self._put(OpenRequest.of(self._connection, new[0]), decide)
                continue
            if self._supervisor:
                await self._watch_sleeps(self._supervisor)
            await asyncio.sleep(_POLL_SECONDS)

    async def _put(self, request: OpenRequest, decide: Decider | None) -> None:
        self._asked[request.id] = request
        if self._supervisor:
            await self._supervisor.waiting(request.run_id)
        ack = await decide(request) if decide else None
        if ack and not (ack.accepted or ack.queued):
            found = await self.store.request(request.id)
            if found and found[1] is None:
                raise AssertionError(f'The decision on "{request.tool}" was refused: {ack.reason}')

    async def _watch_sleeps(self, supervisor: Supervisor) -> None:
        for info in await self.store.runs(RunFilter(state="sleeping"), limit=None):
            if (info.run_id, info.seq) not in self._sleeps:
                self._sleeps.add((info.run_id, info.seq))
                await supervisor.waiting(info.run_id)

    async def _rollovers(self, run_id: str) -> int:
        count, execution = 0, None
        while True:
            handle = self.client.get_workflow_handle(run_id, run_id=execution)
            first = await anext(handle.fetch_history_events(page_size=1))
            if not (
                execution := first.workflow_execution_started_event_attributes.continued_execution_run_id
            ):
                return count
            count += 1
