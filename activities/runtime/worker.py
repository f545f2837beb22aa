"""What one worker gives its activities."""

import asyncio
import contextlib
import os
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from temporalio.worker import Worker

from outlast import settings
from outlast.activities.webhooks import Notifier
from outlast.agent import Agent
from outlast.base.redaction import Redactor, in_environment, is_distinctive
from outlast.checkpoints.recording import Recorder
from outlast.core.context.messages import Reply
from outlast.middleware import Middleware, ModelInvocation, Next, ToolInvocation, chain
from outlast.models import connections, warm_up
from outlast.models.hosted import keys_of
from outlast.models.pacer import Pacer
from outlast.store import Store
from outlast.telemetry import Telemetry
from outlast.webhook import Webhook

from .agents import Agents
from .drain import Drain
from .hosts import beating
from .inflight import StepsInFlight
from .quarantine import Quarantine
from .resolved import ResolvedAgents
from .sandboxes import Sandboxes
from .streaming import DeltaWriter
from .toolboxes import Toolboxes


class WorkerContext:
    """One for each plugin.

    Attributes:
        host: This machine's name, when workers on other machines share the store. Otherwise None.
        reserved: Outlast's own data, which no tool may touch.
    """

    def __init__(
        self,
        agents: Iterable[Agent],
        *,
        store: Store,
        deps: Any,
        rollover_events: int,
        webhook: Webhook | None = None,
        middleware: Iterable[Middleware] = (),
        exports: bool = True,
        local_tools: bool = True,
    ) -> None:
        self.agents = Agents(agents)
        self.host = settings.host() if store.database.shared else None
        self.host_timeout = settings.host_timeout()
        self.recorder = Recorder(store)
        self.store, self.deps, self.rollover_events = store, deps, rollover_events
        self.local_tools = local_tools
        self.temporal_address: str | None = None
        self.reserved: tuple[Path, ...] = (settings.home().resolve(), *store.database.files)
        secrets = [*in_environment(os.environ), store.database.url.password or ""]
        secrets += keys_of(model for agent in self.agents.values() for model in agent.models)
        self.redactor = Redactor(filter(is_distinctive, [*secrets, *(webhook.secrets() if webhook else ())]))
        self.toolboxes = Toolboxes(
            self.redactor, (each for agent in self.agents.values() for each in agent.toolsets)
        )
        self.resolved, self._announced = ResolvedAgents(), False
        self.steps = StepsInFlight(store)
        self.drain = Drain(self.steps)
        self.quarantine = Quarantine()
        self.deltas = DeltaWriter(store)
        self.sandboxes = Sandboxes(store, settings.home())
        self.pacer = Pacer()
        self.notifier = Notifier(store, webhook)
        self._telemetry = Telemetry(store, on=exports)
        wrappers = [_Tracing(self._telemetry), *middleware]
        self.call_model: Next[ModelInvocation, Reply] = chain(
            (each.call_model for each in wrappers),
            lambda call: self.pacer.complete(call.model, call.prompt, call.stream),
        )
        self.call_tool: Next[ToolInvocation, object] = chain(
            (each.call_tool for each in wrappers), lambda call: call.tool.run(call.ctx, call.arguments)
        )

    async def announce(self) -> None:
        """Tell clients, once, which agents' messages they must seal."""
        if not self._announced:
            agents = self.agents
            await self.store.announce(
                {name: agents.have_hook("on_input", agents.reachable_from(name)) for name in agents}
            )
            self._announced = True

    @contextlib.asynccontextmanager
    async def running(self, workers: Sequence[Worker]) -> AsyncIterator[None]:
        """The workers run inside this block. The first is the user's, and any other serves this machine."""
        self.temporal_address = workers[0].client.service_client.config.target_host
        self.notifier.task_queue = workers[0].task_queue
        # The SDK waits for ever for a worker whose plugin raised. A run meets the fault, and reports it.
        with contextlib.suppress(Exception):
            await self.announce()
        with contextlib.suppress(Exception):
            await asyncio.to_thread(
                warm_up, [model for each in self.agents.values() for model in each.models]
            )
        async with connections(), self._telemetry.running(), contextlib.AsyncExitStack() as stack:
            await stack.enter_async_context(self.sandboxes.running(workers[0].client))
            for own in workers[1:]:
                await stack.enter_async_context(beating(self.store, own.task_queue, self.host_timeout))
            try:
                with self.steps.heartbeats.watching(workers):
                    async with self.drain.serving(workers):
                        yield
            finally:
                await self.steps.cancel_all()
                await self.toolboxes.aclose()


@dataclass
class _Tracing(Middleware):
    """Makes a tool's own spans children of its call's span."""

    telemetry: Telemetry

    async def call_tool(self, call: ToolInvocation, proceed: Next[ToolInvocation, object]) -> object:
        return await self.telemetry.in_call(call.ctx.run_id, call.number, lambda: proceed(call))
