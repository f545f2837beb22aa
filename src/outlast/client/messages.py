"""A run's conversation, read from its entries a page at a time."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.protocol.chat import Message
from outlast.store import Store

_KINDS = ("started", "steer", "reply", "request", "decision", "check")
_BATCH = 100


async def read_messages(store: Store, run_id: str, limit: int, before: str | None) -> list[Message]:
    """The last `limit` before the one with that id, oldest first."""
    if limit < 1:
        raise InvalidInput("The limit must be 1 or more.")
    if before is not None and not re.fullmatch(r"[0-9]{1,9}\.[0-9]{1,9}", before):
        raise InvalidInput(f'"before" takes the id of a listed message, not "{clip(before, 80)}".')
    bound = tuple(map(int, before.split("."))) if before else None
    found, seq, sent_back = list[Message](), bound and bound[0] + 1, False
    batch, dropped = min(limit + 4, _BATCH), await _left_by_forks(store, run_id)
    while len(found) < limit and (entries := await store.last_entries(run_id, seq or None, _KINDS, batch)):
        for entry in reversed(entries):
            if isinstance(entry, e.Checked):
                sent_back = entry.sent_back
            elif (
                isinstance(entry, e.Steered)
                and not entry.answers
                and any(entry.seq in each for each in dropped)
            ):
                continue
            elif sent_back and isinstance(entry, e.Replied) and entry.purpose == "turn":
                sent_back = False
            else:
                said = [
                    (n, each) for n, each in enumerate(_said(entry)) if not bound or (entry.seq, n) < bound
                ]
                found += [each.replace(id=f"{entry.seq}.{n}") for n, each in reversed(said)]
        seq = entries[0].seq
    return found[:limit][::-1]


async def _left_by_forks(store: Store, run_id: str) -> list[range]:
    """A fork drops the messages that its source had yet to hear. These are the entries where they lie."""
    return [
        range(sum(each.seq for each in await store.last_entries(run_id, fork.seq, ["heard"], 1)), fork.seq)
        for fork in await store.entries(run_id, kinds=["forked"])
    ]


def _said(entry: e.Entry) -> Iterator[Message]:
    def message(role: Literal["user", "assistant"], text: str | None, **more: Any) -> Iterator[Message]:
        if text and text.strip():
            yield Message.model_construct(None, role=role, text=text, at=entry.at, **more)

    match entry:
        case e.Started():
            yield from entry.history
            files = (*entry.images, *entry.attachments)
            yield from message(
                "user", entry.task, attachments=files, by=entry.by, message_id=entry.message_id
            )
        case e.Steered():
            sender = {"by": entry.by, "message_id": entry.message_id}
            yield from message("user", entry.text, attachments=entry.attachments, **sender)
        case e.Replied(purpose="turn" | "forced_answer", call_in_text=False) if entry.whole:
            yield from message("assistant", entry.text or entry.refusal)
        case e.Requested(request=request) if request.kind in ("question", "plan"):
            yield from message("assistant", request.text)
        case e.Decided(decision="answer" | "revise") if entry.reason != e.ANSWERED_BY_MESSAGE:
            yield from message("user", entry.text, by=entry.by)
