"""One reply of a run: from a message, or from the end of a wait, until the model has answered or waits."""

from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass
from itertools import groupby
from typing import Generic, NamedTuple

from outlast.base.errors import InvalidInput
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.protocol.outcomes import Output, RunResult
from outlast.store import RunInfo, Store

from .events import Cursor, Event
from .requests import OpenRequest

Polls = Callable[[], AsyncIterator[RunInfo]]
_ENDS_A_REPLY = ("answered", "ended", "request", "sleep")
_BATCH = 20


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


@dataclass(slots=True)
class Replies:
    """Reads one reply. A run is *at rest* when it does nothing until a person acts or time passes."""

    store: Store
    polls: Polls
    run_id: str
    may_have_queued: Callable[[], Awaitable[bool]]
    _looked: tuple[int, list[set[str]] | None] = (0, None)

    async def events(self, sent: Sent | None, since: int | None) -> AsyncIterator[Event]:
        """A message's reply stops at its first wait, whenever it is read. Any other goes on until rest."""
        once = sent is not None and since is None
        if since is None:
            since = await (self._heard(sent) if sent else self._latest())
        if since is None:
            return
        cursor, waits, answered, followed = Cursor(self.run_id, since - 1), None, False, False
        async for info in self.polls():
            at_rest = await self._at_rest(info)
            while events := await cursor.read(self.store):
                for event in events:
                    # What is recorded together with a request or a sleep still belongs to the reply.
                    if waits and getattr(event, "at", None) != waits.at:
                        return
                    match event:
                        case e.Heard() if once and answered and followed:
                            # The run goes straight on to a later message, which has its own reply.
                            return
                        case e.Heard():
                            answered = followed = False
                        case e.Checked(sent_back=True):
                            answered = False
                        case e.Replied(purpose="turn"):
                            answered = event.whole and not event.first_call
                        case e.Steered(message_id=str()):
                            followed = True
                    yield event
                    if once and isinstance(event, e.Answered | e.Ended):
                        return
                    waits = event if once and isinstance(event, e.Requested | e.Sleeping) else waits
            if waits:
                return
            if at_rest and cursor.seq == info.seq:
                for request in await self.store.requests(self.run_id):
                    if request.run_id != self.run_id:
                        yield e.Requested(request=request, seq=cursor.seq, at=request.opened_at)
                return

    async def _heard(self, sent: Sent, seq: int = 0) -> int | None:
        """The entry after `seq` with which the message reached the model, or the ending that came first."""
        came, ended, kinds = False, None, ("started", "steer", "heard", "ignored_signal", "ended")
        unsent = False
        async for info in self.polls():
            while entries := await self.store.entries_if_any(self.run_id, seq, _BATCH, kinds):
                for entry in entries:
                    seq = entry.seq
                    match entry:
                        case e.Started(message_id=sent.message_id):
                            return seq
                        case e.Steered(message_id=sent.message_id):
                            came = True
                        case e.Heard() if came:
                            return seq
                        case e.Ignored(signal_id=str(refused)) if refused == sent.signal_id:
                            raise InvalidInput(entry.reason)
                        case e.Ended():
                            ended = seq
            # Its sender knows that a message is on its way. Anyone else asks Temporal, and then looks again.
            if not came and not sent.signal_id:
                if unsent or info.state == "ended":
                    raise InvalidInput(
                        f'Run "{self.run_id}" has had no message with the id "{sent.message_id}".'
                    )
                unsent = not await self.may_have_queued()
        return ended if came else None

    async def begun(self) -> RunInfo:
        async for info in self.polls():
            # The store shows the last ending until a worker begins the segment that is to follow it.
            if info.state == "ended" or (info.seq and (await self.store.info(self.run_id)).state != "ended"):
                break
        return info

    async def _latest(self) -> int | None:
        """Where the reply that is under way begins, or else the last one."""
        info = await self.begun()
        said = await self._last(("started", "steer"))
        while isinstance(said, e.Steered) and not said.message_id:
            said = await self._last(("started", "steer"), said.seq)
        if said is None:
            return None
        over = info.state == "ended" or await self._at_rest(info)
        moved = await self._last(("decision", "model_call"), info.seq + 1) if over else None
        waited = await self._last(_ENDS_A_REPLY, (moved or said).seq if over else info.seq + 1)
        heard = said.seq
        if isinstance(said, e.Steered) and said.message_id:
            heard = await self._heard(Sent(said.message_id), said.seq - 1) or heard
        return max(heard, waited.seq + 1 if waited else 0)

    async def _last(self, kinds: tuple[str, ...], before: int | None = None) -> e.Entry | None:
        return next(iter(await self.store.last_entries(self.run_id, before, kinds, 1)), None)

    async def _at_rest(self, info: RunInfo) -> bool:
        if info.state in ("working", "ended"):
            return False
        if self._looked[0] != info.seq:
            self._looked = (
                info.seq,
                await self.store.journal.transact(self.run_id, lambda tx: _rests(tx.state)),
            )
        if (groups := self._looked[1]) is None:
            return False
        below = await self.store.infos(set[str]().union(*groups)) if groups else {}
        waiting = {run_id for run_id, each in below.items() if each.state == "waiting"}
        return all(group & waiting for group in groups)


def _rests(state: RunState) -> list[set[str]] | None:
    """None if the run has work of its own. Otherwise it is at rest while a sub-agent of each group waits."""
    transcript, groups = state.transcript, list[set[str]]()
    models_turn = not (transcript.round or (transcript.calls and state.segment.answer))
    if models_turn or state.has_message or state.segment.stop:
        return None
    for deferred, turn in groupby(transcript.unfinished(), lambda call: call.deferred):
        calls = list(turn)
        if any(call.request for call in calls):
            continue
        if below := {call.spawned.run_id for call in calls if call.spawned}:
            groups += [{run_id} for run_id in below] if deferred else [below]
        elif not any(map(_sleeps, calls)):
            return None
    return None if transcript.arrived else groups


def _sleeps(call: OpenCall) -> bool:
    return call.sleeping is not None and not (call.woken and call.woken.seq > call.sleeping.seq)
