"""The routes of requests and decisions."""

from collections.abc import Sequence
from urllib.parse import unquote

from fastapi import APIRouter

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.core.log.entries import Decided
from outlast.core.protocol.offers import offered_rules
from outlast.core.protocol.requests import CHOICES, MAX_PENDING, Request
from outlast.core.protocol.signals import Ack
from outlast.store import Store

from .access import Refused
from .dependencies import Backend, Labels, Limit, Place, Who, cursor_at
from .models import Deciding, Inbox, ShownRequest
from .showing import MAX_SHOWN_ITEMS

router = APIRouter(tags=["inbox"])


@router.get("/inbox")
async def inbox(temporal: Backend, labels: Labels, place: Place, limit: Limit = 50) -> Inbox:
    """The open requests of all runs and sub-agents, oldest first."""
    store, up = temporal.store, await temporal.runs() is not None
    found = await store.requests(labels=labels, limit=limit + 1, after=place)
    if await temporal.reconcile(request.run_id for request in found[:limit]):
        found = await store.requests(labels=labels, limit=limit + 1, after=place)
    page = found[:limit]
    return Inbox(
        requests=await show_requests(store, page),
        total=await store.count_open_requests(labels),
        next=cursor_at(page[-1].opened_at, page[-1].request_id) if len(found) > limit else None,
        temporal_up=up,
    )


@router.get("/requests/{request_id}")
async def request(who: Who, temporal: Backend, request_id: str) -> ShownRequest:
    """A request in full, open or closed."""
    found, decided = await _find(who, temporal, request_id)
    [shown] = await show_requests(temporal.store, [found], whole=True, decided=decided)
    return shown


@router.post("/requests/{request_id}/decision")
async def decide(who: Who, temporal: Backend, request_id: str, body: Deciding) -> Ack:
    """Decide a request. The first decision wins, and a later one is told who made it."""
    found, decided = await _find(who, temporal, request_id)
    if body.decision not in (choices := CHOICES[found.kind]):
        raise InvalidInput(f'A request of the kind "{found.kind}" takes {" or ".join(choices)}.')
    if decided:
        return Ack(accepted=False, reason=decided.lost_to())
    run = await (await temporal.needed()).get(found.run_id)
    return await run.decide(
        found.request_id, body.decision, by=who.name, **body.model_dump(exclude={"decision"})
    )


async def _find(who: Who, temporal: Backend, encoded: str) -> tuple[Request, Decided | None]:
    found = await temporal.store.request(request_id := unquote(encoded))
    if found is None or not who.sees((await temporal.store.info(found[0].run_id)).labels):
        raise Refused(404, f'There is no request "{clip(request_id, 200)}". The inbox lists the open ones.')
    return found


async def show_requests(
    store: Store, requests: Sequence[Request], *, whole: bool = False, decided: Decided | None = None
) -> list[ShownRequest]:
    askers = await store.infos({request.run_id for request in requests})
    roots = await store.infos({info.root_id for info in askers.values() if info.root_id})
    shown = []
    for request in requests:
        if asker := askers.get(request.run_id):
            root = roots.get(asker.root_id or "", asker)
            shown.append(
                ShownRequest(
                    **vars(request if whole else _brief(request)),
                    root_id=root.run_id,
                    agent=root.agent,
                    task=root.task,
                    labels=root.labels,
                    asking_agent=asker.agent,
                    decisions=CHOICES[request.kind],
                    suggested_rules=[str(rule) for rule in offered_rules(request)],
                    decided=decided,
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
