"""The tables that make runs and requests quick to list. They are written with the entries behind them."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.inputs import RunInput

from . import codec, schema, search
from .database import insert_new, storable
from .health import health_row, joined, record_health
from .holds import release
from .queries import read_entries
from .workspaces import note_use


def preview(text: str) -> str:
    return storable(clip(text, 300))


def queued_row(run_id: str, **known: Any) -> dict[str, Any]:
    """A run that no worker has begun."""
    blank = {"task_queue": "", "agent": "", "task": "", "labels": {}, "state": "working", "cost_usd": 0}
    return {"run_id": run_id, "started_at": datetime.now(UTC), **blank, **known}


def enqueue(connection: sa.Connection, run_id: str, given: RunInput | None, task_queue: str) -> None:
    """List a run that has been started in Temporal, unless a worker has begun it meanwhile."""
    known = {"agent": given.agent, "task": preview(given.task), "labels": given.labels or {}} if given else {}
    row = queued_row(run_id, task_queue=task_queue, **known)
    insert_new(connection, schema.runs, [row])
    update = _unbegun(run_id).values(**row, outcome=None, ok=None, ended_at=None)
    if given and connection.execute(update).rowcount:
        set_labels(connection, run_id, given.labels or {})
        search.index_first(connection, run_id, given.agent, given.task)
    elif not given:
        search.add(connection, run_id, 1, run_id)


def drop_out(connection: sa.Connection, run_id: str, now: datetime) -> None:
    """Show that a listed run will never begin."""
    connection.execute(_unbegun(run_id).values(state="ended", outcome="failed", ok=False, ended_at=now))
    release(connection, run_id)


def _unbegun(run_id: str) -> sa.Update:
    return schema.runs.update().where(schema.runs.c.run_id == run_id, schema.runs.c.seq == 0)


def run_row(state: RunState) -> dict[str, Any]:
    segment, started, ended = state.segment, state.segment.started, state.segment.ended
    # A waiting run's state cannot say that it is stalled, so there `retrying` means that it is.
    failure = segment.stall or (segment.failures[-1] if segment.failures and not state.requests else None)
    return {
        "stop": None if ended else segment.stop,
        "segment": started.segment,
        "execution": started.execution,
        "parent_id": started.lineage and started.lineage.parent_id,
        "root_id": started.lineage and started.lineage.root_id,
        "task_queue": started.task_queue,
        "agent": started.agent,
        "model": segment.model,
        "task": preview(state.first.task),
        "labels": started.labels,
        "state": state.state,
        "retrying": preview(failure.error.message) if failure and not ended else None,
        "outcome": ended and ended.summary.outcome,
        "ok": ended and ended.summary.ok,
        "turns": state.turns,
        **vars(state.spend.usage),
        "cost_usd": state.spend.cost_usd,
        "segment_turns": segment.turns,
        "charged_tokens": state.spend.charged.tokens,
        "charged_usd": state.spend.charged.usd,
        "root_segment": started.lineage and started.lineage.root_segment,
        "started_at": state.born,
        "ended_at": ended and ended.at,
        **derived(state),
    }


def derived(state: RunState) -> dict[str, Any]:
    """What a run used, and what tells its own spend from its source's and from its live sub-agents'."""
    calls = [] if state.segment.ended else state.transcript.unfinished()
    children = [call.spawned.run_id for call in calls if call.spawned]
    return {
        "models": list(state.models),
        "versions": list(state.versions),
        "version": joined(state.segment.versions),
        "forked_from": state.forked_from,
        "own": state.own.model_dump(),
        "awaited": {run_id: state.spend.taken_from(run_id).model_dump() for run_id in children} or None,
    }


def set_labels(connection: sa.Connection, run_id: str, labels: Mapping[str, str]) -> None:
    rows = [{"run_id": run_id, "key": key, "value": value} for key, value in labels.items()]
    connection.execute(schema.labels.delete().where(schema.labels.c.run_id == run_id))
    insert_new(connection, schema.labels, rows)


def note(connection: sa.Connection, state: RunState, entry: e.Entry) -> None:
    """Update what the entry changes outside the run's own row."""
    requests = schema.requests
    search.index(connection, state.run_id, entry)
    match entry:
        case e.Started():
            set_labels(connection, state.run_id, entry.labels)
        case e.Forked():
            for copied in read_entries(connection, state.run_id, kinds=search.KINDS):
                search.index(connection, state.run_id, copied)
        case e.Prepared(workspace=str(folder)) if entry.owner == state.run_id:
            note_use(connection, state.run_id, entry.host, folder)
        case e.Ended():
            record_health(connection, health_row(state, entry))
        case e.Requested(request=request):
            row = {"request_id": request.request_id, "run_id": state.run_id, "opened_at": request.opened_at}
            row.update(root_id=state.root_id or state.run_id, body=codec.encode(request))
            connection.execute(requests.insert(), row)
        case e.Decided():
            closed = requests.update().filter_by(request_id=entry.request_id, run_id=state.run_id)
            connection.execute(closed.values(closed_seq=entry.seq))
        case e.LateResult() | e.Approved() if (
            call := state.transcript.calls.get(entry.call)
        ) and call.request:
            shown = requests.update().where(requests.c.request_id == call.request.request_id)
            connection.execute(shown.values(body=codec.encode(call.request)))
