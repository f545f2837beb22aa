"""Removing runs from Temporal, the data folder and the store.

The store goes last, since it says which workflows a run has had. So a failed erase can be run again.
"""

import asyncio
import contextlib
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.client import Client, WorkflowHistoryEventFilterType

from outlast.base.errors import InvalidInput, OutlastError, RunEnded, RunNotFound
from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.core.protocol.notifications import notice_id, request_notice_id
from outlast.core.protocol.signals import Signed
from outlast.core.protocol.steps import WORKFLOW, watch_id
from outlast.executions import describe, if_there
from outlast.settings import queue_files
from outlast.store import RunFilter, RunInfo, Store

from .connection import Connection

T = TypeVar("T")
R = TypeVar("R")

_AT_ONCE = 16
# So many runs are told to stop together, and share one wait for a worker.
_TOGETHER = 200
_CANCEL_SECONDS = 5
_DELETE_SECONDS = 180

# A workflow's id, and one of its executions.
Execution = tuple[str, str]


class Erased(Record):
    """What an erase did.

    Attributes:
        removed: The ids of root runs.
        kept: Why each other run that was asked for stays.
        forks: The runs that still hold a copy of part of a removed one, and which.
    """

    removed: list[str]
    kept: dict[str, str]
    forks: dict[str, str]


async def _select(
    connection: Connection, ids: Iterable[str] | str | None, labels: Mapping[str, str] | None
) -> tuple[list[RunInfo], dict[str, str]]:
    """The root runs to erase, and why any other that was named cannot be."""
    if ids is None and not labels:
        raise InvalidInput("Say which runs to erase: give their ids, labels, or both.")
    if ids is None:
        return await connection.store.runs(RunFilter(labels=labels), limit=None), {}
    wanted = list(dict.fromkeys([ids] if isinstance(ids, str) else ids))
    await _each(partial(_list_if_queued, connection), wanted)
    found = await connection.store.infos(wanted)
    kept = {run_id: why for run_id in wanted if (why := _why_not(found.get(run_id), labels or {}))}
    return [found[run_id] for run_id in wanted if run_id not in kept], kept


def _why_not(info: RunInfo | None, labels: Mapping[str, str]) -> str | None:
    if info is None:
        return "There is no such run."
    if info.root_id:
        return f'It is a sub-agent, and goes only with its root, "{info.root_id}".'
    return None if labels.items() <= info.labels.items() else "It does not have those labels."


async def erase(
    connection: Connection,
    ids: Iterable[str] | str | None,
    labels: Mapping[str, str] | None,
    *,
    dry_run: bool,
) -> Erased:
    from outlast.embedded.wiping import wipe
    from outlast.toolkit.leftovers import remove_leftovers

    store, client = connection.store, connection.client
    roots, kept = await _select(connection, ids, labels)
    if dry_run:
        return Erased(removed=[root.run_id for root in roots], kept=kept, forks={})
    run_ids: set[str] = set()
    deleted: list[Execution] = []
    for batch in _batches(roots):
        await _stop(connection, batch)
        trees = await _each(lambda root: store.runs(RunFilter(root=root.run_id), limit=None), batch)
        members = [member for tree in trees for member in tree]
        for some in _batches(members):
            await _stop(connection, some)
        for unbegun in await _each(partial(_unbegun_below, store), [*batch, *members]):
            members += unbegun
        run_ids.update(info.run_id for info in (*batch, *members))
        for found in await _each(partial(_delete_workflows, connection), [*batch, *members]):
            deleted += found
    await _wait_until_gone(client, deleted)
    address, workflow_ids = client.service_client.config.target_host, {each for each, _ in deleted}
    await asyncio.to_thread(wipe, address, workflow_ids | run_ids, [each for _, each in deleted])
    await asyncio.to_thread(remove_leftovers, store, run_ids)
    await _remove_queue_files(store, roots)
    pruned = await store.prune([root.run_id for root in roots])
    await store.wipe_free_space()
    forks = await store.forks_of(set(pruned.removed))
    return Erased(removed=pruned.removed, kept=kept | pruned.kept, forks=forks)


async def _list_if_queued(connection: Connection, run_id: str) -> None:
    """Only Temporal knows of a run that a plain client started, until a worker begins it."""
    with contextlib.suppress(RunNotFound):
        await connection.info(run_id)


async def _unbegun_below(store: Store, parent: RunInfo) -> list[RunInfo]:
    """Stand-ins for its sub-agents that only Temporal may know of. A fork names its source's too."""
    root_id = parent.root_id or parent.run_id
    spawns = await store.entries(parent.run_id, kinds=["spawn"])
    named = [each.run_id for each in spawns if isinstance(each, e.Spawned)]
    own = [run_id for run_id in named if run_id.rpartition(".")[0] == root_id]
    begun = await store.infos(own) if own else {}
    return [parent.replace(run_id=run_id) for run_id in own if run_id not in begun]


async def _remove_queue_files(store: Store, roots: list[RunInfo]) -> None:
    """The options and log that `outlast run` keeps. A fork that shares the task queue still needs them."""
    queues, erased = {root.task_queue for root in roots}, {root.run_id for root in roots}
    if files := [file for file in queue_files().glob("*") if file.stem in queues]:
        needed = {info.task_queue for info in await store.runs(limit=None) if info.run_id not in erased}
        for file in files:
            if file.stem not in needed:
                file.unlink(missing_ok=True)


def _batches(infos: list[RunInfo]) -> list[list[RunInfo]]:
    return [infos[at : at + _TOGETHER] for at in range(0, len(infos), _TOGETHER)]


async def _each(work: Callable[[T], Awaitable[R]], items: Sequence[T]) -> list[R]:
    places = asyncio.Semaphore(_AT_ONCE)

    async def one(item: T) -> R:
        async with places:
            return await work(item)

    return await asyncio.gather(*map(one, items))


async def _stop(connection: Connection, infos: list[RunInfo]) -> None:
    """A worker that hears the cancel writes nothing after it. Where none does, nothing is being written."""
    live: list[str] = []

    async def cancel(run_id: str) -> None:
        if await connection.is_open(run_id):
            live.append(run_id)
            with contextlib.suppress(RunEnded):
                await connection.signal(run_id, "cancel", Signed(reason="erased", via=connection.via))

    async def terminate(run_id: str) -> None:
        with if_there():
            await connection.client.get_workflow_handle(run_id).terminate(reason="erased")

    async def settle(run_id: str) -> None:
        await connection.store.release_hold(run_id)
        await connection.reconcile(await connection.store.info(run_id))

    run_ids = [info.run_id for info in infos]
    await _each(cancel, run_ids)
    await _wait_while_closing(connection, live)
    await _each(terminate, live)
    await _each(settle, run_ids)


async def _wait_while_closing(connection: Connection, run_ids: list[str]) -> None:
    """Until all have closed, or none has for a while. So a worker with many to cancel gets the time."""
    tasks = [asyncio.create_task(connection.closed(run_id)) for run_id in run_ids]
    try:
        with contextlib.suppress(TimeoutError):
            for next_closed in asyncio.as_completed(tasks):
                await asyncio.wait_for(next_closed, _CANCEL_SECONDS)
    finally:
        for task in tasks:
            task.cancel()


async def _delete_workflows(connection: Connection, info: RunInfo) -> list[Execution]:
    client, run_id = connection.client, info.run_id
    entries = await connection.store.entries_if_any(run_id, 0, None, ["started", "request", "stalled"])
    # The search may lag, and the record does not know of a start that was refused.
    query = f"WorkflowType = '{WORKFLOW}' AND WorkflowId = {json.dumps(run_id, ensure_ascii=False)}"
    executions = {found.run_id async for found in client.list_workflows(query)}
    for first in (entry.execution for entry in entries if isinstance(entry, e.Started)):
        executions.update(await _chain(client, run_id, first))
    others = [watch_id(execution) for execution in executions]
    for entry in entries:
        match entry:
            case e.Started(segment=segment):
                others.append(notice_id(run_id, info.started_at, segment))
            case e.Requested(request=request):
                others.append(request_notice_id(request.request_id))
            case e.Stalled(since=since, tries=1):
                others.append(notice_id(run_id, since))
    found = [(run_id, execution) for execution in executions]
    found += [(each, there.run_id) for each in (*others, run_id) if (there := await describe(client, each))]
    for workflow_id, execution in (found := list(dict.fromkeys(found))):
        target = WorkflowExecution(workflow_id=workflow_id, run_id=execution)
        with if_there():
            await client.workflow_service.delete_workflow_execution(
                DeleteWorkflowExecutionRequest(namespace=client.namespace, workflow_execution=target),
                retry=True,
            )
    return found


async def _chain(client: Client, run_id: str, execution: str) -> list[str]:
    """The execution, and those that it continued as."""
    chain: list[str] = []
    with if_there():
        while execution:
            handle = client.get_workflow_handle(run_id, run_id=execution)
            closing = await handle.fetch_history(event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT)
            chain.append(execution)
            nexts = (each.workflow_execution_continued_as_new_event_attributes for each in closing.events)
            execution = next((each.new_execution_run_id for each in nexts), "")
    return chain


async def _wait_until_gone(client: Client, deleted: list[Execution]) -> None:
    """Temporal deletes in the background."""

    async def gone(each: Execution) -> None:
        pause = 0.01
        while await describe(client, each[0], execution=each[1]):  # noqa: ASYNC110
            await asyncio.sleep(pause := min(pause * 2, 0.2))

    try:
        async with asyncio.timeout(_DELETE_SECONDS):
            await _each(gone, deleted)
    except TimeoutError:
        raise OutlastError("Temporal has not yet deleted every history. Run the erase again.") from None
