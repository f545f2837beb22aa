"""One reply of a run: from a message, or from a decision, until the model has answered or waits."""

from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Generic, NamedTuple

from outlast.base.errors import InvalidInput
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Output, RunResult
from outlast.store import RunInfo, Store

from .events import Cursor, Event
from .requests import OpenRequest

Polls = Callable[[], AsyncIterator[RunInfo]]


class Sent(NamedTuple):
    message_id: str
    signal_id: str | None = None


@dataclass(frozen=True, slots=True)
class Answer(Generic[Output]):
    """Where a reply has left its run.

    Attributes:
        text: The last thing that the model said in it, which is empty if it only made calls.
        requests: All that the run waits on now.
        result: The segment's ending, if the reply ended it.
    """

    text: str
    requests: list[OpenRequest]
    result: RunResult[Output] | None


async def reply_events(store: Store, polls: Polls, run_id: str, sent: Sent | None) -> AsyncIterator[Event]:
    """The reply to that message, or else the run's latest. It is the same whenever it is read."""
    first = await (_heard(store, polls, run_id, sent) if sent else _latest(store, polls, run_id))
    if first is None:
        return
    cursor, delegated, waits = Cursor(run_id, first.seq - 1), False, None
    async for info in polls():
        while events := await cursor.read(store):
            for event in events:
                # What is recorded together with a request or a sleep still belongs to the reply.
                if waits and getattr(event, "at", None) != waits.at:
                    return
                yield event
                if isinstance(event, e.Answered | e.Ended):
                    return
                waits = event if isinstance(event, e.Requested | e.Sleeping) else waits
                delegated |= isinstance(event, e.Spawned)
        if waits or (info.state == "waiting" and await _others_wait(store, run_id, first)):
            return
        asked = await store.requests(run_id) if delegated else ()
        if below := [each for each in asked if each.run_id != run_id and each.opened_at > first.at]:
            for request in below:
                yield e.Requested(request=request, seq=cursor.seq, at=request.opened_at)
            return


async def _heard(store: Store, polls: Polls, run_id: str, sent: Sent) -> e.Entry | None:
    """The entry with which the message reached the model, or the ending that came first."""
    seq, came, ended = 0, False, None
    async for _ in polls():
        kinds = ("started", "steer", "heard", "ignored_signal", "ended")
        for entry in await store.entries_if_any(run_id, seq, None, kinds):
            seq = entry.seq
            match entry:
                case e.Started(message_id=sent.message_id):
                    return entry
                case e.Steered(message_id=sent.message_id):
                    came = True
                case e.Heard() if came:
                    return entry
                case e.Ignored(signal_id=str(refused)) if refused == sent.signal_id:
                    raise InvalidInput(entry.reason)
                case e.Ended():
                    ended = entry
    if not came and not sent.signal_id:
        raise InvalidInput(f'Run "{run_id}" has had no message with the id "{sent.message_id}".')
    return ended if came else None


async def _latest(store: Store, polls: Polls, run_id: str) -> e.Entry | None:
    async for info in polls():
        found = await store.last_entries(run_id, None, ("started", "steer", "heard", "decision"), 20)
        for entry in reversed(found):
            if isinstance(entry, e.Steered) and entry.message_id:
                return await _heard(store, polls, run_id, Sent(entry.message_id))
            if isinstance(entry, e.Steered) or (
                isinstance(entry, e.Decided) and entry.decision == "withdrawn"
            ):
                continue
            if info.state == "ended" or not await _has_ended(store, info):
                return entry
            break
    return None


async def _has_ended(store: Store, info: RunInfo) -> bool:
    """Whether the store still shows the ending before the segment that a handle has started."""
    return (await store.info(info.run_id)).state == "ended"


async def _others_wait(store: Store, run_id: str, first: e.Entry) -> bool:
    """Whether the reply begins with a decision, and nothing follows until the turn's others are made."""
    decided = await store.request(first.request_id) if isinstance(first, e.Decided) else None
    turn = decided and decided[0].opened_at
    return bool(turn) and any(each.opened_at in (turn, first.at) for each in await store.requests(run_id))
