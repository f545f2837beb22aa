"""The routes that read runs."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from functools import partial
from typing import Annotated, cast

from fastapi import APIRouter, Query, Request
from fastapi.sse import EventSourceResponse, ServerSentEvent
from pydantic import AwareDatetime

from outlast.checkpoints import reviewing
from outlast.client import TextDelta, TextReset, ToolOutput
from outlast.client.events import stored_events
from outlast.client.messages import read_messages
from outlast.core.log.receipts import Approval, Receipt
from outlast.core.protocol.outcomes import State
from outlast.presentation import count
from outlast.store import LAST_SEQ, HealthQuery, RunFilter, RunInfo, Series, Verification
from outlast.store.health import Group, Period
from outlast.store.projection import preview

from .access import Refused
from .dependencies import Backend, Labels, Limit, Place, TheRun, Who, cursor_at
from .inbox import in_call_order, show_requests
from .models import Ending, EntryPage, HealthReport, Me, MessagePage, RunDetail, RunPage, ShownEntry
from .showing import show_entry, show_refusals, show_run

router = APIRouter(tags=["reading"])

Seq = Annotated[int | None, Query(ge=0, le=LAST_SEQ)]
Text = Annotated[str | None, Query(max_length=300)]
_MAX_TREE = 500
_MAX_DIFF = 2_000_000


@router.get("/me")
async def me(who: Who, temporal: Backend) -> Me:
    """Who the console takes the caller for."""
    return Me(
        temporal_up=await temporal.runs() is not None,
        name=who.name,
        signed_in_by=who.signed_in_by,
        role=who.grant.role,
        labels=who.grant.labels,
        roles=who.grant.roles,
        label_keys=who.grant.label_keys,
        agents=who.agents,
        sets_budget=who.sets_budget,
        temporal_ui=None if who.limited else temporal.ui_url,
        task_queue=temporal.task_queue,
    )


@router.get("/runs")
async def runs(
    request: Request,
    who: Who,
    temporal: Backend,
    labels: Labels,
    place: Place,
    *,
    state: State | None = None,
    outcome: Ending | None = None,
    agent: Text = None,
    search: Text = None,
    ok: bool | None = None,
    limit: Limit = 50,
) -> RunPage:
    """Root runs, newest first. Each word of `search` must be in the id, the agent, the task or a message."""
    before, before_id = place or (None, "")
    wanted = RunFilter(
        labels=labels,
        state=state,
        outcome=outcome,
        agent=agent,
        search=search,
        ok=ok,
        before=before,
        before_id=before_id,
    )
    listing = partial(temporal.store.runs, wanted, limit=limit + 1)
    up, found = await asyncio.gather(temporal.runs(), _while_wanted(request, listing()))
    live = [info.run_id for info in found if info.state != "ended"]
    workers, changed = await asyncio.gather(temporal.workers(found), temporal.reconcile(live))
    if changed:
        found = await _while_wanted(request, listing())
    page = await up.with_tasks(found[:limit]) if up else found[:limit]
    return RunPage(
        runs=[show_run(who, info, workers) for info in page],
        next=cursor_at(page[-1].started_at, page[-1].run_id) if len(found) > limit else None,
        temporal_up=up is not None,
    )


async def _while_wanted(request: Request, listing: Awaitable[list[RunInfo]]) -> list[RunInfo]:
    """A search can be long, and a person who types on has no more use for it."""
    task = asyncio.ensure_future(listing)
    try:
        while not (await asyncio.wait([task], timeout=0.2))[0]:
            if await request.is_disconnected():
                raise Refused(408, "The caller left before the answer was ready.")
        return task.result()
    finally:
        task.cancel()


@router.get("/runs/{run_id}")
async def run(who: Who, temporal: Backend, known: TheRun) -> RunDetail:
    """All about a run but its entries."""
    run_id, up = known.run_id, await temporal.runs()
    live = [] if known.state == "ended" else [run_id]
    # Temporal is asked before the store, so that what has left the queue is on the record.
    workers, queued, _ = await asyncio.gather(
        temporal.workers([known]), temporal.queued(known), temporal.reconcile(live)
    )
    info = await (store := temporal.store).info(run_id)
    task = (await up.with_tasks([info], whole=True))[0].task if up else info.task
    info = info.replace(task=info.task or preview(task))
    root = await store.info(info.root_id) if info.root_id else info
    below = await store.runs(RunFilter(root=root.run_id), limit=_MAX_TREE)
    starts, ended = await store.first_and_last_start(run_id), await store.ending(run_id)
    requests = sorted(await store.requests(run_id, labels=who.grant.labels), key=in_call_order)
    return RunDetail(
        info=show_run(who, info, workers),
        task=starts[0].task if starts else task,
        budget=starts[-1].budget if starts else None,
        used=await store.used(info),
        deadline_at=starts[-1].deadline_at if starts else None,
        result=who.told(ended.result) if ended else None,
        cancelled=await store.cancellation(run_id) if info.outcome == "cancelled" else None,
        summary=ended.summary if ended else None,
        requests=await show_requests(who, temporal, requests),
        tree=[show_run(who, each, workers) for each in (root, *reversed(below)) if who.sees(each.labels)],
        # Temporal's own pages show every tenant's runs.
        temporal_url=None if who.limited else temporal.link(run_id),
        queued=queued,
        refused=await show_refusals(who, store, run_id),
        checkpoint=await store.last_checkpoint(run_id),
        temporal_up=up is not None,
    )


@router.get("/runs/{run_id}/entries")
async def entries(
    who: Who,
    temporal: Backend,
    info: TheRun,
    *,
    after: Seq = None,
    before: Seq = None,
    turn: Annotated[int | None, Query(ge=1, le=LAST_SEQ)] = None,
    kind: Annotated[list[str] | None, Query(max_length=50)] = None,
    limit: Limit = 200,
) -> EntryPage:
    """The entries that follow `after` or begin with `turn`, or else the latest ones below `before`."""
    if turn:
        # The first turn brings what came before it, such as the task.
        if (first := 1 if turn == 1 else await temporal.store.start_of_turn(info.run_id, turn)) is None:
            raise Refused(404, f"The run has {count(info.turns, 'turn')}, and none is number {turn:,}.")
        after = first - 1
    found = await temporal.store.entries_as_json(info.run_id, after, before, kind or None, limit + 1)
    page = found[-limit:] if after is None else found[:limit]
    # Entries with media are slow to parse, so that is done off the event loop.
    shown = await asyncio.to_thread(lambda: [show_entry(who, body) for body in page])
    return EntryPage(entries=shown, more=len(found) > limit)


@router.get("/runs/{run_id}/entries/{seq}")
async def entry(who: Who, temporal: Backend, info: TheRun, seq: int) -> ShownEntry:
    """One entry with nothing left out."""
    if (found := await temporal.store.whole_entry(info.run_id, seq)) is None:
        raise Refused(404, f'Run "{info.run_id}" has {info.seq} entries, and none is number {seq}.')
    return ShownEntry.model_validate(who.told(found).model_dump(mode="json"))


@router.get("/runs/{run_id}/messages")
async def messages(temporal: Backend, info: TheRun, before: Text = None, limit: Limit = 50) -> MessagePage:
    """The conversation's last messages, or those before the one whose `id` is `before`."""
    found = await read_messages(temporal.store, info.run_id, limit + 1, before)
    return MessagePage(messages=found[-limit:], next=found[1].id if len(found) > limit else None)


@router.get("/runs/{run_id}/series")
async def series(temporal: Backend, info: TheRun) -> Series:
    """Context size, window and cost by turn, for about 300 turns at most."""
    return await temporal.store.series(info)


@router.get("/runs/{run_id}/diff")
async def diff(temporal: Backend, info: TheRun, turn: Seq = None) -> reviewing.Diff:
    """What the run changed in its workspace, or one turn. Binary data and very long patches are left out."""
    return await reviewing.diff(temporal.store, info.run_id, turn, room=_MAX_DIFF)


@router.get("/runs/{run_id}/events", response_class=EventSourceResponse)
async def events(
    who: Who, temporal: Backend, info: TheRun, after: Seq = None
) -> AsyncIterator[ServerSentEvent]:
    """Each event has a `kind`: an entry as in `/entries`, `text`, `text_reset`, `output`, and last `end`."""
    if runs := await temporal.runs():
        stream = (await runs.get(info.run_id)).events(after or 0)
    else:
        stream = stored_events(temporal.store, info.run_id, after or 0)
    async for event in stream:
        if not isinstance(event, TextDelta | TextReset | ToolOutput):
            yield ServerSentEvent(data=show_entry(who, event.model_dump_json()), id=str(event.seq))
        # A command's output may turn out to be its error.
        elif not (who.limited and isinstance(event, ToolOutput)):
            yield ServerSentEvent(data=event)
    yield ServerSentEvent(data={"kind": "end"})


@router.get("/runs/{run_id}/receipt")
async def receipt(who: Who, temporal: Backend, info: TheRun) -> Receipt:
    """What `outlast receipt` prints."""
    # A receipt that lacked a part would not verify.
    if who.told(found := await _receipt(temporal, info)) != found:
        raise Refused(403, "The receipt quotes a failed check. Ask whoever runs the console for it.")
    return found


@router.get("/runs/{run_id}/approvals")
async def approvals(temporal: Backend, info: TheRun) -> list[Approval]:
    """Who closed each request of an ended run, as its receipt has it."""
    return (await _receipt(temporal, info)).approvals


async def _receipt(temporal: Backend, info: RunInfo) -> Receipt:
    if (found := await temporal.store.receipt(info.run_id)) is None:
        raise Refused(409, f'Run "{info.run_id}" has no ending on record, so it has no receipt yet.')
    return found


@router.get("/runs/{run_id}/verify")
async def verify(temporal: Backend, info: TheRun) -> Verification:
    """Check the run's audit chain. This reads every entry."""
    return await temporal.store.verify(info.run_id)


@router.get("/health")
async def health(
    who: Who,
    temporal: Backend,
    labels: Labels,
    *,
    by: Annotated[str, Query(max_length=100)] = "agent,model",
    period: Period | None = None,
    since: AwareDatetime | None = None,
    agent: Text = None,
    model: Text = None,
    version: Text = None,
) -> HealthReport:
    """The figures of `outlast health`. With `by=none`, one group for each period, or one in all."""
    asked = cast(list[Group], [name for name in dict.fromkeys(by.split(",")) if name not in ("none", "")])
    wanted = HealthQuery(
        by=asked, period=period, since=since, agent=agent, model=model, version=version, labels=labels
    )
    return HealthReport(groups=who.told(await temporal.store.health(wanted)))
