"""What the store tells its readers."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.media import Media
from outlast.base.records import Record
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Own, State
from outlast.core.replies.calls import read_arguments
from outlast.core.spending.usage import Usage


class RunInfo(Record):
    """A line in the list of runs.

    Attributes:
        task: Its first 300 characters.
        models, versions: All that it has used, in order. `model` is the one that it was last set to use.
        seq: How many entries it has: 0 until a worker begins it.
        parent_id, root_id: None unless it is a sub-agent.
        retrying: Why its model call is being retried, if it is.
        why: Why it is stalled, or a sub-agent in its tree is.
        sleeper: The agent of a sub-agent below it that sleeps, which a `wake` would reach.
        usage, cost_usd: So far, with its sub-agents, live ones too, and with what a fork copied.
        own: Its figures without what a fork copied.
        forked_from: Its source, if it is a fork.
    """

    run_id: str
    agent: str
    model: str | None
    models: tuple[str, ...] = ()
    versions: tuple[str, ...] = ()
    task: str
    labels: dict[str, str]
    state: State
    retrying: str | None
    why: str | None = None
    sleeper: str | None = None
    outcome: str | None
    ok: bool | None
    turns: int
    usage: Usage
    cost_usd: float | None
    started_at: datetime
    ended_at: datetime | None
    task_queue: str
    execution: str | None
    segment: int
    seq: int
    head: str
    parent_id: str | None
    root_id: str | None
    forked_from: str | None = None
    own: Own = Own()

    @property
    def id(self) -> str:
        return self.run_id


class ToolCall(Record):
    """An attempted call.

    Attributes:
        arguments: What the model wrote: an object, or the text when that was not one.
        edited_arguments: What a person changed them to.
        decision: `allow`, `ask` or `deny` from the policy, until a person or an expiry decides.
        status: None while it has no result, which for an ended run means that its effect is unknown.
    """

    call: int
    turn: int
    id: str
    tool: str
    arguments: JsonValue
    edited_arguments: JsonValue = None
    decision: str = "deny"
    reason: str | None = None
    by: str | None = None
    status: e.CallStatus | None = None
    result: str | None = None
    media: tuple[Media, ...] = ()
    late_result: str | None = None
    sub_run_id: str | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    duration_seconds: float | None = None


def trace_calls(entries: Iterable[e.Entry]) -> list[ToolCall]:
    """Every call in the entries, in the order that the model made them."""
    calls: list[dict[str, Any]] = []
    numbered: dict[int, dict[str, Any]] = {}
    for entry in entries:
        match entry:
            case e.Replied():
                for number, made in enumerate(entry.calls, entry.first_call or 0):
                    call: dict[str, Any] = {"turn": entry.turn, "id": made.id, "tool": made.name}
                    call.update(call=number, arguments=_read(made.arguments))
                    calls.append(call)
                    if entry.first_call:
                        numbered[number] = call
                    else:
                        call.update(
                            call=0, status="skipped", reason="The reply that made it could not be used."
                        )
            case e.CallEntry() | e.Decided() if entry.call in numbered:
                numbered[entry.call].update(_changes(entry, numbered[entry.call].get("started_at")))
    return [ToolCall(**call) for call in calls]


def _read(arguments: str) -> JsonValue:
    try:
        return read_arguments(arguments)
    except InvalidInput:
        return arguments


def _changes(entry: e.Entry, started_at: datetime | None) -> dict[str, Any]:
    match entry:
        case e.CallJudged():
            return {"decision": entry.ruling.effect, "reason": entry.ruling.reason}
        case e.Decided():
            edit = {} if entry.arguments is None else {"edited_arguments": entry.arguments}
            return {"decision": entry.decision, "reason": entry.reason, "by": entry.by, **edit}
        case e.Dispatched():
            return {"started_at": started_at or entry.at}
        case e.Spawned():
            return {"sub_run_id": entry.run_id}
        case e.LateResult():
            return {"late_result": entry.text}
        case e.Returned():
            seconds = (entry.at - started_at).total_seconds() if started_at else None
            timing = {"ended_at": entry.at, "duration_seconds": seconds}
            return {"status": entry.status, "result": entry.text, "media": entry.media, **timing}
    return {}
