"""The store's records as the API shows them."""

import json
from collections.abc import Mapping, Sequence

import sqlalchemy as sa
from pydantic import JsonValue

from outlast.base.text import clip
from outlast.core.log.entries import Decided
from outlast.core.protocol.offers import offered_rules
from outlast.core.protocol.requests import CHOICES, MAX_PENDING, Request
from outlast.store import RunInfo
from outlast.store.queries import run_infos

from .models import ShownEntry, ShownRequest, ShownRun

MAX_SHOWN_TEXT = 4000
MAX_SHOWN_ITEMS = 500


def show_run(info: RunInfo, workers: Mapping[str, bool | None]) -> ShownRun:
    status: str = info.outcome or info.state
    why, worker = None, None if info.state == "ended" else workers.get(info.task_queue)
    if worker is False and status in ("working", "sleeping"):
        status, why = "no_worker", f'No worker polls task queue "{info.task_queue}".'
    elif status == "working" and info.retrying:
        status, why = "retrying", info.retrying
    return ShownRun.model_validate({**vars(info), "status": status, "why": why, "worker": worker})


def show_requests(
    connection: sa.Connection,
    requests: Sequence[Request],
    *,
    whole: bool = False,
    decided: Decided | None = None,
) -> list[ShownRequest]:
    askers = run_infos(connection, {request.run_id for request in requests})
    roots = run_infos(connection, {info.root_id for info in askers.values() if info.root_id})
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


def show_entry(body: str) -> ShownEntry:
    """An entry's JSON with long texts and lists cut, and without the bytes of its media."""
    entry = json.loads(body)
    # A vendor's signed reasoning means nothing to a reader.
    entry.pop("echo", None)
    bare = {
        name: [{"media_type": each["media_type"]} for each in entry[name]]
        for name in ("media", "images", "attachments")
        if name in entry
    }
    shown = {name: _cap(value) for name, value in {**entry, **bare}.items()}
    return ShownEntry.model_validate({**shown, "capped": shown != entry or bool(entry.get("parcel"))})


def _cap(value: JsonValue) -> JsonValue:
    match value:
        case str():
            return clip(value, MAX_SHOWN_TEXT)
        case list():
            return [_cap(item) for item in value[:MAX_SHOWN_ITEMS]]
        case dict():
            return {key: _cap(item) for key, item in list(value.items())[:MAX_SHOWN_ITEMS]}
    return value
