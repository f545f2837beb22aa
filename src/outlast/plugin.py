"""The worker plugin. It is the one place that joins the workflow to its activities."""

import contextlib
import dataclasses
import inspect
import os
from collections.abc import Awaitable, Callable, Iterable
from datetime import timedelta
from typing import Any

from temporalio.client import Client
from temporalio.common import VersioningBehavior
from temporalio.plugin import SimplePlugin
from temporalio.worker import Worker, WorkerConfig, WorkflowRunner
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner

from .activities import WorkerContext, activities_of, dry_run
from .activities.runtime.drain import DRAIN
from .agent import Agent
from .base.errors import InvalidInput
from .core.policy.gate import Facts
from .core.policy.policy import Gate
from .core.protocol.steps import ROLLOVER_EVENTS, queue_of
from .middleware import Middleware
from .store import Store
from .toolkit.activities import ToolHeartbeats
from .webhook import Webhook
from .workflows import AgentRun, Notify, Watch
from .workflows.versioned import versioned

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
_WORKER_OPTIONS = inspect.signature(Worker).parameters
# What the plugin sets where the user has not.
_TUNING = {
    # How long a dead worker's runs wait for it before another worker takes them.
    "sticky_queue_schedule_to_start_timeout": timedelta(seconds=4),
    # The SDK would hold heartbeats back until 2 s before they are due, which a busy worker misses.
    "max_heartbeat_throttle_interval": timedelta(seconds=4),
    "graceful_shutdown_timeout": DRAIN,
}


class OutlastPlugin(SimplePlugin):
    """Serves agents on a Temporal worker, beside its other workflows and with its own data converter.

    Args:
        store: A `Store` or a database URL. Unset: `OUTLAST_STORE`, or else SQLite in Outlast's data folder.
        deps: What tools receive as `ToolContext.deps`.
        webhook: Where notifications go. Unset: where `OUTLAST_WEBHOOK_URL` says, if anywhere.
        rollover_events: The length of history at which a run continues as new.
        versioning_behavior: That of runs, under Worker Versioning. Unset: the worker's default, or else
            auto-upgrade.
        middleware: Wraps each model call and tool call. It is not yet a stable interface.
        exports: False sends no notifications and no telemetry, whatever the settings say.
        local_tools: False makes every tool call a regular activity, however quickly its tool answers.
    """

    def __init__(
        self,
        *agents: Agent,
        store: Store | str | None = None,
        deps: Any = None,
        webhook: Webhook | None = None,
        rollover_events: int = ROLLOVER_EVENTS,
        versioning_behavior: VersioningBehavior = VersioningBehavior.UNSPECIFIED,
        middleware: Iterable[Middleware] = (),
        exports: bool = True,
        local_tools: bool = True,
    ) -> None:
        if not SHORTEST_HISTORY <= rollover_events <= 10_000:
            raise InvalidInput(f"rollover_events must be between {SHORTEST_HISTORY} and 10,000.")
        self.store, self._behavior = Store.of(store), versioning_behavior
        webhook = (webhook or Webhook.from_environment()) if exports else None
        self._worker = WorkerContext(
            agents,
            store=self.store,
            deps=deps,
            rollover_events=rollover_events,
            webhook=webhook,
            middleware=middleware,
            exports=exports,
            local_tools=local_tools,
        )
        self._activities = activities_of(self._worker)
        super().__init__(
            "outlast",
            workflows=[AgentRun, Notify, Watch],
            activities=self._activities,
            interceptors=[ToolHeartbeats()],
            workflow_runner=_pass_through,
        )

    async def settle(self) -> None:
        """Wait up to 5 s for notifications of endings to go out, before a short-lived worker stops."""
        await self._worker.notifier.settle(5)

    def cut_calls(self) -> list[str]:
        """A line for each call whose effect is unknown if the process exits now."""
        return self._worker.drain.cut()

    async def dry_run(
        self, agent: Agent, tool: str, arguments: str, context: Any = None
    ) -> tuple[Gate, Facts]:
        """Examine a call as a run would, and run nothing. `core.gate.judge` gives the ruling on the pair."""
        self._worker.temporal_address = self._worker.temporal_address or os.environ.get("TEMPORAL_ADDRESS")
        return await dry_run(self._worker, agent, tool, arguments, context)

    def configure_worker(self, config: WorkerConfig) -> WorkerConfig:
        tuned: Any = super().configure_worker(config)
        if (deployment := tuned.get("deployment_config")) and deployment.use_worker_versioning:
            swapped = versioned(self._behavior or deployment.default_versioning_behavior)
            tuned["workflows"] = [swapped.get(each, each) for each in tuned["workflows"]]
        for name, ours in _TUNING.items():
            # By identity, so that a user who gives the same value as the SDK's default keeps it.
            if tuned[name] is _WORKER_OPTIONS[name].default:
                tuned[name] = ours
        # The plugin waits for calls that have outlived their activities after the SDK has shut down.
        if tuned.get("plugin_shutdown_timeout"):
            tuned["plugin_shutdown_timeout"] += tuned["graceful_shutdown_timeout"]
        if tuned.get("tuner") is None:
            # An activity mostly waits for a model, so the SDK's 100 slots would leave runs queueing.
            for name in ("max_concurrent_activities", "max_concurrent_local_activities"):
                tuned[name] = tuned.get(name) or _SLOTS
        result: WorkerConfig = tuned
        return result

    async def run_worker(self, worker: Worker, next: Callable[[Worker], Awaitable[None]]) -> None:
        workers = [worker]
        if self._worker.host and any(agent.workspace for agent in self._worker.agents.values()):
            workers.append(self._workspace_worker(worker, self._worker.host))
        async with self._worker.running(workers), contextlib.AsyncExitStack() as stack:
            for other in workers[1:]:
                await stack.enter_async_context(other)
            await next(worker)

    def _workspace_worker(self, worker: Worker, host: str) -> Worker:
        """A second worker with the same options, for the steps that need a workspace on this machine."""
        # The plugins have done their work on both configurations, and would make a copy of the first worker.
        client: Any = {**worker.client.config(active_config=True), "plugins": []}
        own = {
            "client": Client(**client),
            "task_queue": queue_of(worker.task_queue, host),
            "activities": self._activities,
        }
        config: Any = {
            **worker.config(active_config=True),
            **own,
            "workflows": [],
            "nexus_service_handlers": [],
            "plugins": [],
        }
        return Worker(**config)


def _pass_through(runner: WorkflowRunner | None) -> WorkflowRunner:
    """Let the user's sandboxed workflows import Outlast, which is then loaded only once."""
    runner = runner or SandboxedWorkflowRunner()
    if not isinstance(runner, SandboxedWorkflowRunner):
        return runner
    return dataclasses.replace(
        runner, restrictions=runner.restrictions.with_passthrough_modules(*_PASSED_THROUGH)
    )
