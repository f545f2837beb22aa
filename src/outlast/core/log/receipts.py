"""A receipt: what a run was asked, what it spent and how it was checked, pinned to its audit chain."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Literal

from pydantic import ConfigDict, Field, ValidationError

from outlast.base.errors import InvalidInput
from outlast.base.records import Record, empty, explain
from outlast.base.text import canonical, clip, digest
from outlast.core.protocol.outcomes import Done, Own, StopCause, Verdict
from outlast.core.spending.usage import Usage

from . import entries as e
from .checkpoints import History
from .trees import Load, Status, legible

KINDS = ("started", "prepared", "request", "approved", "decision", "checkpoint", "undo", "ended")


class Approval(Record):
    """One closed request. `arguments_sha256` is of the arguments that were decided on, as canonical JSON.

    `by` closed it. Where it needed named approvers, `approved_by` has all who approved.
    """

    model_config = ConfigDict(extra="forbid")

    request_id: str
    kind: str
    tool: str | None
    arguments_sha256: str
    edited: bool
    decision: str
    by: str | None
    via: str | None
    at: datetime
    approved_by: list[str] = Field(default_factory=list, exclude_if=empty)


class Files(Record):
    """The workspace as the run left it.

    Attributes:
        tree_sha256: A hash of the paths, modes and content of its files, but for ignored and secret ones.
        not_recorded: Why there is no hash. `changed` then goes as far as the last checkpoint.
        too_large: The first files that are over the limit, which the hash does not cover.
    """

    model_config = ConfigDict(extra="forbid")

    tree_sha256: str | None
    changed: dict[str, Status]
    not_recorded: str | None = Field(default=None, exclude_if=empty)
    too_large: list[str] = Field(default_factory=list, exclude_if=empty)


class Receipt(Record):
    """`head` is the hash of entry `seq`, which ended the segment.

    A fork's `usage` and `cost_usd` include what it copied, and `own` is without that.
    """

    model_config = ConfigDict(extra="forbid")

    format: Literal[1]
    run_id: str
    segment: int
    agent: str
    task: str
    model: str | None
    outcome: str
    stop_cause: StopCause
    ok: bool
    answer_sha256: str
    usage: Usage
    usage_complete: bool
    cost_usd: float | None
    forked_from: str | None = Field(default=None, exclude_if=empty)
    own: Own | None = Field(default=None, exclude_if=empty)
    contract: dict[str, str]
    verdict: Verdict | None
    seal_breach: str | None
    approvals: list[Approval]
    refused_calls: int | None = Field(default=None, exclude_if=lambda count: count is None)
    files: Files | None = Field(default=None, exclude_if=empty)
    ended_at: datetime
    seq: int
    head: str


def receipt_of(entries: Sequence[e.Entry], ended: e.Ended, head: str, load: Load) -> Receipt:
    """`entries` are those of `KINDS`, up to `ended`."""
    tasks, contract, asked, approvals = [], {}, {}, []
    for entry in entries:
        match entry:
            case e.Started():
                tasks.append(entry.task)
            case e.Prepared():
                contract = entry.contract
            case e.Requested():
                asked[entry.request.request_id] = entry.request
            case e.Approved(by=str(by)):
                request = asked[entry.request_id]
                asked[entry.request_id] = request.replace(approved_by=(*request.approved_by, by))
            case e.Decided():
                request = asked.pop(entry.request_id)
                last = (
                    [entry.by]
                    if (request.required or entry.required) and entry.decision in ("approve", "retry")
                    else []
                )
                decided = request.arguments if entry.arguments is None else entry.arguments
                facts = entry.model_dump(include={"request_id", "decision", "by", "via", "at"})
                facts["approved_by"] = [*(request.approved_by if entry.arguments is None else ()), *last]
                about = {"kind": request.kind, "tool": request.tool, "edited": entry.arguments is not None}
                approvals.append(Approval(arguments_sha256=digest(canonical(decided)), **about, **facts))
    outcome = ended.result.outcome
    return Receipt(
        **ended.summary.model_dump(include=set(Receipt.model_fields)),
        format=1,
        segment=ended.segment,
        task="\n\n".join(filter(None, tasks)),
        answer_sha256=digest(ended.result.text or ""),
        contract=contract,
        verdict=outcome.verified if isinstance(outcome, Done) else None,
        seal_breach=outcome.seal_breach,
        approvals=approvals,
        refused_calls=ended.refused_calls,
        files=_files(History(entries), load),
        seq=ended.seq,
        head=head,
    )


def _files(history: History, load: Load) -> Files | None:
    if not history.checkpoints:
        return None
    last, changed = history.checkpoints[-1], history.changes(load)
    return Files(
        tree_sha256=last.sha256,
        changed={legible(path): change.status for path, change in changed.items()},
        not_recorded=last.problem,
        too_large=list(last.too_large),
    )


def read_receipt(data: str | bytes) -> Receipt:
    """A saved receipt. Whatever a person could read differently from what is verified is refused."""
    try:
        parsed = json.loads(data, object_pairs_hook=_once_each)
        return Receipt.model_validate_json(json.dumps(parsed), strict=True, extra="forbid")
    except ValidationError as error:
        raise InvalidInput(f"This is not a whole receipt: {explain(error)}") from None
    except (json.JSONDecodeError, UnicodeError, RecursionError) as error:
        raise InvalidInput(f"This is not JSON: {error}. Give a file from `outlast receipt`.") from None


def differences(said: object, found: object, place: str = "") -> Iterator[tuple[str, str, str]]:
    """Each place where two values differ, with what each has there."""
    if isinstance(said, list) and isinstance(found, list):
        said, found = dict(enumerate(said)), dict(enumerate(found))
    if isinstance(said, dict) and isinstance(found, dict):
        for key in said | found:
            yield from differences(said.get(key), found.get(key), f"{place}.{key}".lstrip("."))
    elif said != found:
        yield (
            clip(place, 200),
            clip(json.dumps(said, default=str), 200),
            clip(json.dumps(found, default=str), 200),
        )


def _once_each(pairs: list[tuple[str, object]]) -> dict[str, object]:
    if len(found := dict(pairs)) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise InvalidInput(f'The key "{clip(key, 80)}" is given more than once, which no receipt does.')
    return found
