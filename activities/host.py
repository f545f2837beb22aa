"""What one worker gives its activities."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from outlast import settings
from outlast.agent import Agent
from outlast.core.errors import InvalidInput
from outlast.core.text import clip, suggest
from outlast.models import connections, warm_up
from outlast.store import Store

from .flights import Flights
from .streaming import DeltaWriter


class Host:
    def __init__(self, agents: Iterable[Agent], *, store: Store, deps: Any, rollover_events: int) -> None:
        self.agents: dict[str, Agent] = {}
        for agent in agents:
            if not isinstance(agent, Agent):
                raise InvalidInput(f"A worker serves Agents, not {agent!r}.")
            if self.agents.setdefault(agent.name, agent) is not agent:
                raise InvalidInput(f'Two agents are named "{agent.name}". Rename one.')
        self.store, self.deps, self.rollover_events = store, deps, rollover_events
        self.temporal_address: str | None = None
        self.flights = Flights(store)
        self.deltas = DeltaWriter(store)
        self.reserved: tuple[Path, ...] = (settings.home().resolve(), *store.database.files)

    def unknown(self, name: str) -> str:
        return f'This worker has no agent "{clip(name, 80)}". {suggest(name, self.agents)}'

    def agent(self, name: str) -> Agent:
        """The agent of a run that has begun. Another worker may have it, so the attempt is retried."""
        if name not in self.agents:
            raise ApplicationError(self.unknown(name), type="unknown_agent")
        return self.agents[name]

    @contextlib.asynccontextmanager
    async def running(self, client: Client) -> AsyncIterator[None]:
        self.temporal_address = client.service_client.config.target_host
        await asyncio.to_thread(warm_up, [model for agent in self.agents.values() for model in agent.models])
        async with connections():
            try:
                yield
            finally:
                await self.flights.ground()
