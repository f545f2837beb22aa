"""What one worker gives its activities."""

import asyncio
import contextlib
import os
import socket
from collections.abc import AsyncIterator, Iterable
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from outlast import settings
from outlast.activities.model.streaming import DeltaWriter
from outlast.activities.webhooks import Notifier
from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.redaction import Redactor, in_environment, is_distinctive
from outlast.base.text import clip, suggest
from outlast.models import connections, warm_up
from outlast.store import Store
from outlast.telemetry import Telemetry
from outlast.webhook import Webhook

from .inflight import StepsInFlight
from .toolboxes import Toolboxes


class UnknownAgent(ApplicationError):
    """Another worker may have the agent, so the attempt is retried."""


class WorkerContext:
    def __init__(
        self,
        agents: Iterable[Agent],
        *,
        store: Store,
        deps: Any,
        rollover_events: int,
        webhook: Webhook | None = None,
    ) -> None:
        self.agents: dict[str, Agent] = {}
        for agent in agents:
            self._add(agent)
        self._check_names()
        # Workers that share no store with another machine all have every workspace.
        self.name = (
            (os.environ.get("OUTLAST_HOST") or socket.gethostname()) if store.database.shared else None
        )
        self.store, self.deps, self.rollover_events = store, deps, rollover_events
        self.temporal_address: str | None = None
        secrets = [*in_environment(os.environ), store.database.url.password or ""]
        self.redactor = Redactor(filter(is_distinctive, [*secrets, *(webhook.secrets() if webhook else ())]))
        self.toolboxes = Toolboxes(self.redactor)
        self.flights = StepsInFlight(store)
        self.deltas = DeltaWriter(store)
        self.notifier = Notifier(store, webhook)
        self.telemetry = Telemetry(store)
        self.reserved: tuple[Path, ...] = (settings.home().resolve(), *store.database.files)

    def family(self, agent: Agent) -> list[Agent]:
        """The agent, and all that it can hand tasks to, however indirectly."""
        found = [agent]
        for member in found:
            names = (each if isinstance(each, str) else each.name for each in member.subagents)
            found += [self.agents[name] for name in names if self.agents[name] not in found]
        return found

    def _add(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise InvalidInput(f"A worker serves Agents, not {agent!r}.")
        if self.agents.setdefault(agent.name, agent) is not agent:
            raise InvalidInput(f'Two agents are named "{agent.name}". Rename one.')
        for each in agent.subagents:
            if isinstance(each, Agent):
                self._add(each)

    def _check_names(self) -> None:
        below = {
            each if isinstance(each, str) else each.name
            for agent in self.agents.values()
            for each in agent.subagents
        }
        for name in below - set(self.agents):
            raise InvalidInput(f"A sub-agent is missing. {self.unknown(name)}")
        for agent in self.agents.values():
            if agent.name not in below and agent.workspace is None and agent.needs_workspace:
                raise InvalidInput(agent.needs_workspace)

    def unknown(self, name: str) -> str:
        return f'This worker has no agent "{clip(name, 80)}". {suggest(name, self.agents)}'

    def agent(self, name: str) -> Agent:
        """The agent of a run that has begun."""
        if name not in self.agents:
            raise UnknownAgent(self.unknown(name), type="unknown_agent")
        return self.agents[name]

    @contextlib.asynccontextmanager
    async def running(self, client: Client, task_queue: str) -> AsyncIterator[None]:
        self.temporal_address = client.service_client.config.target_host
        self.notifier.task_queue = task_queue
        # The SDK waits for ever for a worker whose plugin raised. A run on the model reports the fault.
        with contextlib.suppress(Exception):
            await asyncio.to_thread(
                warm_up, [model for each in self.agents.values() for model in each.models]
            )
        async with connections(), self.telemetry.running():
            try:
                yield
            finally:
                await self.flights.ground()
                await self.toolboxes.aclose()
