"""The store's records as the API shows them."""

import contextlib
import json
from collections.abc import Mapping
from typing import Any

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.client.connection import facts_of
from outlast.core.log.entries import Ignored, read_entry
from outlast.core.protocol.continuing import why_not
from outlast.core.protocol.signal_methods import PLAIN_SIGNALS
from outlast.presentation import describe_entry, describe_state, display
from outlast.store import RunInfo, Store

from .access import Identity
from .models import Refusal, ShownEntry, ShownRun

MAX_SHOWN_TEXT = 4000
MAX_SHOWN_ITEMS = 500
_MAX_REFUSALS = 50


def show_run(who: Identity, info: RunInfo, workers: Mapping[str, bool | None]) -> ShownRun:
    info = who.told(info)
    status, shown = info.outcome or info.state, describe_state(info)
    why, worker = info.why, None if info.state == "ended" else workers.get(info.task_queue)
    if worker is False and status in ("working", "sleeping", "stalled"):
        status, why = "no_worker", f'No worker polls task queue "{info.task_queue}".'
        shown = display("no worker", "bad", text=why)
    elif status == "working" and info.retrying:
        status, why = "retrying", info.retrying
    elif worker is False:
        shown = shown.replace(text="No worker is up to go on with it.")
    more = {"status": status, "why": why, "worker": worker, "display": shown, "actions": _actions(info)}
    return ShownRun.model_validate(vars(info) | more)


def _actions(info: RunInfo) -> list[str]:
    paused = info.state == "paused"
    asleep = info.state in ("sleeping", "stalled") or bool(info.sleeper)
    fits = {"pause": not paused, "unpause": paused, "wake": asleep}
    signals = [name for name in ("steer", *PLAIN_SIGNALS) if info.state != "ended" and fits.get(name, True)]
    messages = ["messages"] if info.agent and not info.root_id else []
    return messages + signals + [name for name in ("resume", "fork") if not why_not(name, facts_of(info))]


async def show_refusals(who: Identity, store: Store, run_id: str) -> list[Refusal]:
    """The run's latest signals that changed nothing. One whose payload is malformed or cut is left out."""
    found = []
    for body in await store.entries_as_json(run_id, None, None, ["ignored_signal"], _MAX_REFUSALS):
        if isinstance(entry := who.told(read_entry(body)), Ignored):
            with contextlib.suppress(ValueError, InvalidInput):
                sent = (await store.unpack(run_id, json.loads(entry.payload))).value
                if isinstance(sent, dict):
                    told = {"seq": entry.seq, "signal": entry.signal, "reason": entry.reason}
                    found.append(Refusal.model_validate(sent | told))
    return found


def show_entry(who: Identity, body: str) -> ShownEntry:
    """An entry's JSON with long texts and lists cut, in its `display` too, and without its media's bytes."""
    read = who.told(read_entry(body))
    entry = json.loads(read.model_dump_json() if who.limited else body) | {
        "display": describe_entry(read).model_dump()
    }
    # A vendor's signed reasoning means nothing to a reader.
    entry.pop("echo", None)
    shown = {name: _cap(value) for name, value in _without_files(entry).items()}
    return ShownEntry.model_validate({**shown, "capped": shown != entry or bool(entry.get("parcel"))})


def _without_files(fields: dict[str, Any]) -> dict[str, Any]:
    bare = {
        name: [{key: value for key, value in each.items() if key != "data"} for each in fields[name]]
        for name in ("media", "images", "attachments")
        if name in fields
    }
    return (
        fields
        | bare
        | ({"history": list(map(_without_files, fields["history"]))} if "history" in fields else {})
    )


def _cap(value: JsonValue) -> JsonValue:
    match value:
        case str():
            return clip(value, MAX_SHOWN_TEXT)
        case list():
            return [_cap(item) for item in value[:MAX_SHOWN_ITEMS]]
        case dict():
            return {key: _cap(item) for key, item in list(value.items())[:MAX_SHOWN_ITEMS]}
    return value
