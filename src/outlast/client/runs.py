"""The runs of one Temporal namespace and one store."""

import asyncio
import builtins
import contextlib
import secrets
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, TypedDict, Unpack

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from outlast.base.errors import RunExists, RunLive, RunNotFound
from outlast.base.media import Image, Media
from outlast.core.policy.policy import Policy
from outlast.core.protocol.chat import Message
from outlast.core.protocol.continuing import why_not
from outlast.core.protocol.inputs import RunOptions, check_labels
from outlast.core.protocol.outcomes import Output
from outlast.core.protocol.signals import Signed
from outlast.core.spending.budget import Budget
from outlast.store import RunFilter, RunInfo, Spent, Store

from .connection import Connection, facts_of
from .erasing import Erased, erase
from .named import Named
from .replies import Sent
from .requests import OpenRequest
from .run import Run

_CLOSING_SECONDS = 15

History = Iterable[Message | Mapping[str, Any]]


class ListFilter(TypedDict, total=False):
    """The keywords of `Runs.list`, which are the fields of `RunFilter`."""

    labels: Mapping[str, str] | None
    agent: str | None
    state: str | None
    outcome: str | None
    search: str | None
    before: datetime | None
    before_id: str
    root: str | None
    ok: bool | None


class Runs:
    """Starts and finds runs.

    Args:
        store: The workers' store, as a `Store` or a URL. Unset: `OUTLAST_STORE`, or else the embedded one.
        task_queue: Where runs go. Unset: `outlast`, and for a resume or a fork the run's own.
        agents: Agents whose runs give typed answers even when they are started by name or found by id.
        via: The interface that the audit names for decisions and signals from this client.
    """

    def __init__(
        self,
        client: Client,
        *,
        store: Store | str | None = None,
        task_queue: str | None = None,
        agents: Iterable[Named] = (),
        via: str = "python",
    ) -> None:
        self.client, self.store, self.task_queue = client, Store.of(store), task_queue or "outlast"
        self._given_queue = task_queue
        self._connection = Connection(client, self.store, via, {agent.name: agent for agent in agents})

    async def start(
        self,
        agent: Named[Output] | str,
        task: str,
        *,
        id: str | None = None,
        images: Iterable[Image] = (),
        attachments: Iterable[Media] = (),
        history: History = (),
        budget: Budget | None = None,
        policy: Policy | None = None,
        context: Any = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run[Output]:
        """Start a run, or raise `RunExists` if the id has been used.

        Args:
            attachments: Images, PDFs and text files that go with the task.
            history: An earlier conversation, which the model reads before the task.
            budget: Overrides the agent's, field by field.
            policy: Narrows the agent's. It cannot allow anything.
            context: JSON for the tools, such as a tenant id. The model never sees it.
            labels: For finding the run and its requests later.
        """
        fields = _input(task, images, attachments, budget=budget, policy=policy, labels=labels)
        fields |= {"agent": _name(agent), "context": context, "history": tuple(history) or None}
        return await self._create(id, self.task_queue, fields, agent)

    async def resume(
        self,
        run_id: str,
        task: str | None = None,
        *,
        images: Iterable[Image] = (),
        attachments: Iterable[Media] = (),
        budget: Budget | None = None,
        policy: Policy | None = None,
    ) -> Run:
        """Go on with an ended run, with a fresh allowance of budget and, if given, a next message."""
        info = await self._connection.reconcile(await self.store.info(run_id))
        # A run whose workflow Temporal has lost is live in the store, and a resume is what revives it.
        ended = info.state == "ended" or not await self._connection.is_open(run_id)
        if error := why_not("resume", facts_of(info)._replace(ended=ended)):
            raise error
        fields = _input(task, images, attachments, budget=budget, policy=policy, resume=True)
        fields["message_id"] = secrets.token_hex(12)
        if info.state == "ended":
            # Its workflow closes a moment after the ending is on record.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._connection.closed(run_id), _CLOSING_SECONDS)
        try:
            execution = await self._connection.start_workflow(run_id, self._queue_for(info), fields)
        except WorkflowAlreadyStartedError:
            raise RunLive(run_id) from None
        return Run(self._connection, run_id, execution=execution, reopened=True)

    async def fork(
        self,
        run_id: str,
        task: str | None = None,
        *,
        turn: int | None = None,
        id: str | None = None,
        images: Iterable[Image] = (),
        attachments: Iterable[Media] = (),
        budget: Budget | None = None,
        policy: Policy | None = None,
        labels: Mapping[str, str] | None = None,
    ) -> Run:
        """Start a new run from the end of one of a run's turns, by default its latest."""
        info = await self.store.info(run_id)
        if error := why_not("fork", facts_of(info), turn):
            raise error
        check_labels(info.labels, labels)
        labels = {**info.labels, **(labels or {})}
        fields = _input(task, images, attachments, budget=budget, policy=policy, labels=labels)
        fields |= {"agent": info.agent, "fork": {"run_id": run_id, "turn": turn}}
        return await self._create(id, self._queue_for(info), fields)

    async def send(
        self,
        agent: Named[Output] | str,
        text: str,
        *,
        id: str,
        message_id: str | None = None,
        by: str | None = None,
        images: Iterable[Image] = (),
        attachments: Iterable[Media] = (),
        history: History = (),
        **options: Unpack[RunOptions],
    ) -> Run[Output]:
        """Start a run, join it or resume it with this message, as the case needs, once for a `message_id`.

        The handle's `reply` and `reply_events` give the reply to this message. The keywords are as for
        `start`. `policy` and `context` apply from this message on, `budget` and `labels` if it starts or
        resumes the run, and `history` if it starts it. Another value for a label raises `InvalidInput`.
        """
        sent = Sent(message_id or secrets.token_hex(12), secrets.token_hex(12))
        fields = _input(text, images, attachments, agent=_name(agent), message_id=sent.message_id, by=by)
        fields["history"] = tuple(history) or None
        sender = Signed(by=by, via=self._connection.via, signal_id=sent.signal_id)
        await self._connection.start_workflow(
            id, self.task_queue, {**options, **fields}, steer=sender, agent=agent
        )
        return Run(self._connection, id, output=getattr(agent, "output", None), reopened=True, sent=sent)

    async def _create(
        self, run_id: str | None, task_queue: str, fields: Mapping[str, Any], agent: Named | str = ""
    ) -> Run:
        if run_id is None:
            run_id = f"run-{secrets.token_hex(6)}"
        else:
            with contextlib.suppress(RunNotFound):
                if (await self.store.info(run_id)).seq:
                    raise RunExists(run_id)
        try:
            execution = await self._connection.start_workflow(run_id, task_queue, fields, agent=agent)
        except WorkflowAlreadyStartedError:
            raise RunExists(run_id) from None
        return Run(self._connection, run_id, execution=execution, output=getattr(agent, "output", None))

    def _queue_for(self, info: RunInfo) -> str:
        return self._given_queue or info.task_queue

    async def get(self, run_id: str) -> Run:
        """The run, or `RunNotFound`."""
        await self._connection.info(run_id)
        return Run(self._connection, run_id)

    async def erase(
        self,
        ids: Iterable[str] | str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> Erased:
        """Remove runs and their sub-agents from the store and from Temporal, for good. Live ones are stopped.

        Give ids, or labels that a run must all have, or both. What they spent still counts against caps.
        With `dry_run`, it only says which runs would be removed and kept.
        """
        return await erase(self._connection, ids, labels, dry_run=dry_run)

    async def reconcile(self, run_ids: Collection[str]) -> bool:
        """Record the endings of those live runs that Temporal has closed, and say whether there were any."""
        return await self._connection.reconcile_all(run_ids)

    async def last_poll(self, task_queue: str) -> datetime | None:
        """When a worker last asked the task queue for work. Temporal forgets after five minutes."""
        described = await self.client.workflow_service.describe_task_queue(
            DescribeTaskQueueRequest(
                namespace=self.client.namespace,
                task_queue=TaskQueue(name=task_queue),
                task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
            )
        )
        return max((poller.last_access_time.ToDatetime(UTC) for poller in described.pollers), default=None)

    async def list(self, *, limit: int | None = 100, **where: Unpack[ListFilter]) -> builtins.list[RunInfo]:
        """Runs that match every filter and have all the `labels`, newest first."""
        wanted = RunFilter(**where)
        found = await self.store.runs(wanted, limit=limit)
        if await self._connection.reconcile_all([info.run_id for info in found if info.state != "ended"]):
            found = await self.store.runs(wanted, limit=limit)
        return await self._connection.with_tasks(found)

    async def with_tasks(
        self, infos: builtins.list[RunInfo], *, whole: bool = False
    ) -> builtins.list[RunInfo]:
        """The same runs from the store, with the tasks of those that are queued and have none there yet."""
        return await self._connection.with_tasks(infos, whole=whole)

    async def spend(
        self,
        *,
        labels: Mapping[str, str] | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
    ) -> Spent:
        """What the model calls made from `since` and before `until` cost, in runs with all the labels."""
        return await self.store.spend(labels=labels, since=since, until=until)

    async def inbox(
        self, *, labels: Mapping[str, str] | None = None, limit: int | None = None
    ) -> builtins.list[OpenRequest]:
        """The open requests of runs that have all the labels, oldest first."""
        found = await self.store.requests(labels=labels, limit=limit)
        if await self._connection.reconcile_all({request.run_id for request in found}):
            found = await self.store.requests(labels=labels, limit=limit)
        return [OpenRequest.of(self._connection, request) for request in found]


def _input(
    task: str | None, images: Iterable[Image], attachments: Iterable[Media], **more: object
) -> dict[str, object]:
    """Fields of a `RunInput`. An empty list is left out of the payload."""
    return {"task": task, "images": tuple(images) or None, "attachments": tuple(attachments) or None, **more}


def _name(agent: Named | str) -> str:
    return agent if isinstance(agent, str) else agent.name
