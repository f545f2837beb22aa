"""The runs of one Temporal namespace and one store."""

import builtins
import contextlib
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Protocol

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from outlast.core.budget import Budget
from outlast.core.errors import RunExists, RunNotFound
from outlast.core.inputs import RunInput, check_run_id
from outlast.core.policy import Policy
from outlast.core.steps import WORKFLOW
from outlast.store import RunFilter, RunInfo, Store

from .link import Link
from .requests import OpenRequest
from .run import Run


class Named(Protocol):
    """An `Agent`, as far as a client needs one."""

    @property
    def name(self) -> str: ...

    @property
    def output(self) -> Any: ...


class Runs:
    """Starts and finds runs.

    Args:
        store: The workers' store, as a `Store` or a URL. Unset: `OUTLAST_STORE`, or else the embedded one.
        task_queue: Where new runs go.
        agents: Agents whose runs give typed answers even when they are started by name or found by id.
        via: The door that the audit names for decisions and signals from this client.
    """

    def __init__(
        self,
        client: Client,
        *,
        store: Store | str | None = None,
        task_queue: str = "outlast",
        agents: Iterable[Named] = (),
        via: str = "python",
    ) -> None:
        self.client, self.store, self.task_queue = client, Store.of(store), task_queue
        self._link = Link(client, self.store, via, {agent.name: agent.output for agent in agents})

    async def start(
        self,
        agent: Named | str,
        task: str,
        *,
        id: str | None = None,
        budget: Budget | None = None,
        policy: Policy | None = None,
        context: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run:
        """Start a run, or raise `RunExists` if the id has been used.

        Args:
            budget: Overrides the agent's, field by field.
            policy: Narrows the agent's. It cannot allow anything.
            context: JSON for the tools, such as a tenant id. The model never sees it.
            labels: For finding the run and its requests later.
        """
        run_id = f"run-{secrets.token_hex(6)}" if id is None else id
        check_run_id(run_id)
        fields = {"task": task, "budget": budget, "policy": policy, "context": context, "labels": labels}
        fields = {name: value for name, value in fields.items() if value is not None}
        name = agent if isinstance(agent, str) else agent.name
        given = RunInput.parse({"agent": name, "store": await self.store.id(), **fields}, "The run's input")
        if id is not None:
            with contextlib.suppress(RunNotFound):
                if (await self.store.info(run_id)).seq:
                    raise RunExists(run_id)
        payload = await self._link.pack(run_id, given)
        try:
            handle = await self.client.start_workflow(
                WORKFLOW, payload, id=run_id, task_queue=self.task_queue
            )
        except WorkflowAlreadyStartedError:
            raise RunExists(run_id) from None
        await self.store.enqueue(run_id, given, self.task_queue)
        return Run(
            self._link, run_id, execution=handle.first_execution_run_id, output=getattr(agent, "output", None)
        )

    async def get(self, run_id: str) -> Run:
        """The run, or `RunNotFound`."""
        try:
            await self.store.info(run_id)
        except RunNotFound:
            # A Temporal client may have started it, and no worker has written its first entry yet.
            described = await self._link.describe(run_id) if run_id.isprintable() and run_id else None
            if described is None or described.workflow_type != WORKFLOW or described.close_time:
                raise
            await self.store.enqueue(run_id, None, described.task_queue)
        return Run(self._link, run_id)

    async def list(
        self, *, labels: Mapping[str, str] | None = None, limit: int | None = 100, **more: Any
    ) -> builtins.list[RunInfo]:
        """Runs that have all the labels, newest first. `more` takes the other fields of `RunFilter`."""
        wanted = RunFilter(labels=labels, **more)
        found = await self.store.runs(wanted, limit=limit)
        if await self._link.reconcile_all([info.run_id for info in found if info.state != "ended"]):
            return await self.store.runs(wanted, limit=limit)
        return found

    async def inbox(
        self, *, labels: Mapping[str, str] | None = None, limit: int | None = None
    ) -> builtins.list[OpenRequest]:
        """The open requests of runs that have all the labels, oldest first."""
        found = await self.store.requests(labels=labels, limit=limit)
        if await self._link.reconcile_all({request.run_id for request in found}):
            found = await self.store.requests(labels=labels, limit=limit)
        return [OpenRequest.of(self._link, request) for request in found]
