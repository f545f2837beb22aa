"""The routes of requests and decisions."""

from collections.abc import AsyncIterator, Mapping, Sequence
from datetime import datetime
from urllib.parse import unquote

from fastapi import APIRouter

from outlast.base.errors import InvalidInput
from outlast.base.text import canonical, clip
from outlast.client.queued import Queued
from outlast.core.log.entries import Decided, Requested
from outlast.core.policy.approvers import why_not_eligible
from outlast.core.protocol.offers import offered_rules
from outlast.core.protocol.requests import CHOICES, MAX_PENDING, Request
from outlast.core.protocol.signals import Ack
from outlast.store import Store

from .access import Identity, Refused
from .dependencies import Backend, Labels, Limit, Place, Who, cursor_at
from .models import Deciding, Inbox, Refusal, ShownRequest
from .showing import MAX_SHOWN_ITEMS, show_refusals

router = APIRouter(tags=["inbox"])

_BATCH = 100


@router.get("/inbox")
async def inbox(
    who: Who, temporal: Backend, labels: Labels, place: Place, *, mine: bool = False, limit: Limit = 50
) -> Inbox:
    """The open requests of all runs and sub-agents, oldest first. `mine`: only those that wait for you."""
    store, up = temporal.store, await temporal.runs() is not None

    async def read() -> list[Request]:
        found = []
        async for each in _open_requests(store, labels, place):
            if not mine or _waits_for(who, each):
                found.append(each)
            if len(found) > limit:
                break
        return found

    found = await read()
    if await temporal.reconcile(request.run_id for request in found[:limit]):
        found = await read()
    total = await store.count_open_requests(labels)
    if mine:
        total = sum([_waits_for(who, each) async for each in _open_requests(store, labels, None)])
    return Inbox(
        requests=await show_requests(who, temporal, found[:limit]),
        total=total,
        next=cursor_at(*in_call_order(found[limit - 1])) if len(found) > limit else None,
        temporal_up=up,
    )


def in_call_order(request: Request) -> tuple[datetime, str]:
    """A turn's requests open at one instant."""
    return request.opened_at, f"{request.run_id} {request.call:012}"


async def _open_requests(store: Store, labels: Mapping[str, str], place: Place) -> AsyncIterator[Request]:
    """Those after `place`. The store orders one instant's by id, so an instant is read whole, then sorted."""
    after, held = place and (place[0], ""), list[Request]()
    while True:
        batch = await store.requests(labels=labels, limit=_BATCH, after=after)
        after = (batch[-1].opened_at, batch[-1].request_id) if len(batch) == _BATCH else None
        held = sorted(held + batch, key=in_call_order)
        for each in held:
            if (not after or each.opened_at < after[0]) and (not place or in_call_order(each) > place):
                yield each
        if not after:
            return
        held = [each for each in held if each.opened_at == after[0]]


@router.get("/requests/{request_id}")
async def request(who: Who, temporal: Backend, request_id: str) -> ShownRequest:
    """A request in full, open or closed."""
    store, (found, _) = temporal.store, await _find(who, temporal, request_id)
    # Temporal is asked before the store, so that what has left the queue is on the record.
    queued = await temporal.queued(await store.info(found.run_id))
    found, decided = await _find(who, temporal, request_id)
    [shown] = await show_requests(who, temporal, [found], {found.run_id: queued})
    refused = _losses(found, decided, await show_refusals(who, store, found.run_id))
    replaced_by = None
    if decided and decided.decision == "edited":
        opened = await store.entries(found.run_id, after=decided.seq, kinds=["request"], limit=1)
        replaced_by = next(each.request.request_id for each in opened if isinstance(each, Requested))
    return shown.replace(**vars(found), decided=decided, refused=refused, replaced_by=replaced_by)


def _losses(request: Request, decided: Decided | None, refusals: Sequence[Refusal]) -> list[Refusal]:
    """A repeat of what counted is no loss."""

    def gist(each: Refusal | Decided) -> str:
        decision = "approve" if each.decision == "edited" else each.decision
        return canonical([each.by, decision, each.arguments, each.text])

    distinct = {gist(each): each for each in refusals if each.request_id == request.request_id}
    counted = {canonical([by, way, None, None]) for by in request.approved_by for way in ("approve", "retry")}
    counted |= {gist(decided)} if decided else set()
    return sorted((each for key, each in distinct.items() if key not in counted), key=lambda each: each.seq)


@router.post("/requests/{request_id}/decision")
async def decide(who: Who, temporal: Backend, request_id: str, body: Deciding) -> Ack:
    """Decide a request. The first decision wins, and a later one is told who made it."""
    found, decided = await _find(who, temporal, request_id)
    if body.decision not in (choices := CHOICES[found.kind]):
        raise InvalidInput(f'A request of the kind "{found.kind}" takes {" or ".join(choices)}.')
    if decided:
        return Ack(accepted=False, reason=decided.lost_to())
    run = await (await temporal.needed()).get(found.run_id)
    details = body.model_dump(exclude={"decision"})
    roles = who.grant.roles or None
    return who.told(await run.decide(found.request_id, body.decision, by=who.name, roles=roles, **details))


async def _find(who: Who, temporal: Backend, encoded: str) -> tuple[Request, Decided | None]:
    found = await temporal.store.request(request_id := unquote(encoded))
    if found is None or not who.sees((await temporal.store.info(found[0].run_id)).labels):
        raise Refused(404, f'There is no request "{clip(request_id, 200)}". The inbox lists the open ones.')
    return who.told(found)


def _cannot_decide(who: Identity, request: Request) -> str | None:
    if who.grant.role != "approver":
        return "You are a viewer. An approver decides this."
    return why_not_eligible(request.required, who.name, who.grant.roles)


def _waits_for(who: Identity, request: Request) -> bool:
    return who.grant.role == "approver" and request.waits_for(who.name, who.grant.roles)


async def show_requests(
    who: Identity,
    temporal: Backend,
    requests: Sequence[Request],
    queued: Mapping[str, list[Queued] | None] | None = None,
) -> list[ShownRequest]:
    """With long texts capped. `queued` has each run's queue, where the caller has just read it."""
    store = temporal.store
    askers = await store.infos({request.run_id for request in requests})
    queued = queued or await temporal.queued_lately(list(askers.values()))
    roots = await store.infos({info.root_id for info in askers.values() if info.root_id})
    shown = []
    for request in requests:
        if asker := askers.get(request.run_id):
            root = roots.get(asker.root_id or "", asker)
            sent = queued.get(request.run_id)
            shown.append(
                ShownRequest(
                    **vars(_brief(who.told(request))),
                    root_id=root.run_id,
                    agent=root.agent,
                    task=root.task,
                    labels=root.labels,
                    asking_agent=asker.agent,
                    decisions=CHOICES[request.kind],
                    suggested_rules=[str(rule) for rule in offered_rules(request)],
                    cannot_decide=_cannot_decide(who, request),
                    waits_for_me=_waits_for(who, request),
                    queued=sent
                    and [
                        each
                        for each in sent
                        if each.request_id == request.request_id or each.signal == "cancel"
                    ],
                )
            )
    return shown


def _brief(request: Request) -> Request:
    pending = request.pending()
    preview = request.preview and clip(request.preview, MAX_PENDING)
    subjects = tuple(
        subject.replace(target=clip(subject.target, MAX_PENDING), aliases=())
        for subject in request.subjects[:MAX_SHOWN_ITEMS]
    )
    cut = pending.truncated or (preview, pending.reason) != (request.preview, request.reason)
    cut = cut or len(subjects) < len(request.subjects)
    return request.replace(**{**vars(pending), "preview": preview, "subjects": subjects, "truncated": cut})
