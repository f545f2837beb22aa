"""The worker plugin. It is the one place that joins the workflow to its activities."""

import contextlib
import dataclasses
import os
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from .activities import WorkerContext, activities_of, rehearse
from .agent import Agent
from .base.errors import InvalidInput
from .core.policy.gate import Facts
from .core.policy.policy import Gate
from .core.protocol.steps import ROLLOVER_EVENTS, queue_of
from .store import Store
from .toolkit.activities import ToolHeartbeats
from .webhook import Webhook
from .workflows import AgentRun, Notify

# A workflow's first task sees 3 events, and must take a step before it rolls over again.
SHORTEST_HISTORY = 5
_SLOTS = 1000
# Outlast, and what it imports late when a workflow's module defines an agent.
_PASSED_THROUGH = (
    "outlast",
    "annotated_types",
    "genai_prices",
    "griffe",
    "typing_extensions",
    "typing_inspection",
)
# Each setting as (the SDK's default, ours). One that the user has changed is left alone.
_TUNING: dict[str, tuple[timedelta, timedelta]] = {
    # How long a dead worker's runs wait for it before another worker takes them.
    "sticky_queue_schedule_to_start_timeout": (timedelta(seconds=10), timedelta(seconds=4)),
    # The SDK would hold heartbeats back until 2 s before they are due, which a busy worker misses.
    "max_heartbeat_throttle_interval": (timedelta(seconds=60), timedelta(seconds=4)),
    "graceful_shutdown_timeout": (timedelta(0), timedelta(seconds=25)),
}


class OutlastPlugin(SimplePlugin):
    """Serves agents on a Temporal worker, beside its other workflows and with its own data converter.

    Args:
        store: A `Store` or a database URL. Unset: `OUTLAST_STORE`, or else SQLite in Outlast's data folder.
        deps: What tools receive as `ToolContext.deps`.
        webhook: Where notifications go. Unset: where `OUTLAST_WEBHOOK_URL` says, if anywhere.
        rollover_events: The length of history at which a run continues as new.
    """

    def __init__(
        self,
        *agents: Agent,
        store: Store | str | None = None,
        deps: Any = None,
        webhook: Webhook | None = None,
        rollover_events: int = ROLLOVER_EVENTS,
    ) -> None:
        if not SHORTEST_HISTORY <= rollover_events <= 10_000:
            raise InvalidInput(f"rollover_events must be between {SHORTEST_HISTORY} and 10,000.")
        self.store = Store.of(store)
        webhook = webhook or Webhook.from_environment()
        self._host = WorkerContext(
            agents, store=self.store, deps=deps, rollover_events=rollover_events, webhook=webhook
        )
        self._activities = activities_of(self._host)
        super().__init__(
            "outlast",
            workflows=[AgentRun, Notify],
            activities=self._activities,
            interceptors=[ToolHeartbeats()],
            workflow_runner=_pass_through,
        )

    async def settle(self) -> None:
        """Wait up to 5 s for notifications of endings to go out, before a short-lived worker stops."""
        await self._host.notifier.settle(5)

    async def rehearse(self, agent: Agent, tool: str, arguments: str) -> tuple[Gate, Facts]:
        """Examine a call as a run would, and run nothing. `core.gate.judge` gives the ruling on the pair."""
        self._host.temporal_address = self._host.temporal_address or os.environ.get("TEMPORAL_ADDRESS")
        found: tuple[Gate, Facts] = await rehearse(self._host, agent, tool, arguments)
        return found

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        tuned: Any = super().configure_worker(config)
        for name, (default, ours) in _TUNING.items():
            if tuned.get(name, default) == default:
                tuned[name] = ours
        if tuned.get("tuner") is None:
            # An activity mostly waits for a model, so the SDK's 100 slots would leave runs queueing.
            for name in ("max_concurrent_activities", "max_concurrent_local_activities"):
                tuned[name] = tuned.get(name) or _SLOTS
        result: WorkerConfig = tuned
        return result

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        async with self._host.running(worker.client, worker.task_queue), contextlib.AsyncExitStack() as stack:
            if self._host.name and any(agent.workspace for agent in self._host.agents.values()):
                await stack.enter_async_context(self._workspace_worker(worker, self._host.name))
            await next(worker)

    def _workspace_worker(self, worker: Worker, host: str) -> Worker:
        """A second worker, for the steps that need a workspace on this machine."""
        config: Any = worker.config(active_config=True)
        # The client's plugins have done their work on it, and would make this worker a copy of the first.
        settings: Any = {**worker.client.config(active_config=True), "plugins": []}
        client = Client(**settings)
        shared = {
            name: config[name] for name in (*_TUNING, "interceptors", "identity", "max_concurrent_activities")
        }
        return Worker(
            client, task_queue=queue_of(worker.task_queue, host), activities=self._activities, **shared
        )


def _pass_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Let the user's sandboxed workflows import Outlast, which is then loaded only once."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return dataclasses.replace(
        runner, restrictions=runner.restrictions.with_passthrough_modules(*_PASSED_THROUGH)
    )
