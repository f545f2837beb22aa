"""What a customer is shown of a reply, in whichever protocol.

A stream always goes through the reply from its start, so its ids depend only on the record. An event's id is
the message that the reply follows, the entry, and how much of that entry's text has been sent.
"""

import json
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, AsyncIterator, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.client import Event, Run, TextDelta, TextReset, ToolOutput
from outlast.core.log import entries as e
from outlast.core.protocol.chat import Message
from outlast.core.protocol.requests import Request
from outlast.core.replies.calls import read_arguments

from ._incoming import Incoming
from ._sse import EventStream

Frame = dict[str, Any]
Frames = Iterator[Frame]

_END = "end"
_QUESTION_TOOL = "ask_user"
_ERRORS = {
    "cancelled": "The reply was stopped.",
    "refused": "The assistant cannot help with that.",
    "budget_exhausted": "The assistant has reached a limit.",
    "failed": "The assistant could not finish. Please try again.",
}
_RESULTS = {"ok": "Done.", "denied": "Denied.", "skipped": "Not run."}
logger = logging.getLogger("outlast")


def seq_of(message: Message) -> int:
    return int((message.id or "0").partition(".")[0])


@dataclass
class Reply(ABC):
    """A protocol gives the frames for each thing that happens.

    Attributes:
        since: The entry of the user's message that the reply follows.
        start: The reply's first entry.
        requests: Those that the stream has shown and that are still open.
    """

    HEADERS: ClassVar[Mapping[str, str]] = {}
    LAST_LINE: ClassVar[str] = ""

    run: Run
    incoming: Incoming | None
    show: Collection[str]
    since: int = 0
    start: int = 0
    requests: dict[str, Request] = field(default_factory=dict)
    _calls: set[str] = field(default_factory=set)
    _claim: int = 0
    _length: int = 0
    _reset: bool = False
    _text: str | None = None

    @abstractmethod
    async def begin(self) -> list[Frame]: ...

    @abstractmethod
    def step(self) -> Frames: ...

    @abstractmethod
    def text(self, key: str, delta: str, *, first: bool) -> Frames: ...

    @abstractmethod
    def end_text(self, key: str, *, void: bool) -> Frames: ...

    @abstractmethod
    def call(self, key: str, seq: int, tool: str, arguments: Mapping[str, Any]) -> Frames: ...

    @abstractmethod
    def result(self, key: str, seq: int, status: e.CallStatus, text: str) -> Frames: ...

    @abstractmethod
    def ask(self, key: str, seq: int, request: Request) -> Frames: ...

    @abstractmethod
    def finish(self) -> Frames: ...

    @abstractmethod
    def fail(self, code: str, message: str) -> Frames: ...

    @property
    def keeps(self) -> int | None:
        """The last entry that the client has, if it keeps its part of the reply and wants only the rest."""
        return None

    def response(self, last_event_id: str | None) -> EventStream:
        if isinstance(self.show, str):
            raise InvalidInput(f'"show" takes a list of tools\' names, such as ["{self.show}"].')
        had = re.fullmatch(r"([0-9]{1,9})\.([0-9]{1,9})\.([0-9]{1,9})", last_event_id or "")
        if last_event_id and not had and last_event_id != _END:
            raise InvalidInput(f'"{clip(last_event_id, 80)}" is not the id of an event of this stream.')
        chunks = self._chunks(tuple(map(int, had.groups())) if had else (), over=last_event_id == _END)
        # This status stops an EventSource from connecting again.
        return EventStream(chunks, self.HEADERS, 204 if last_event_id == _END else 200)

    async def _chunks(self, had: tuple[int, ...], *, over: bool) -> AsyncGenerator[str]:
        if over:
            return
        begun, error = False, None
        try:
            async for event in self._events(had[0] if had else None):
                if not begun:
                    begun, frames = True, await self.begin()
                    if not had:
                        yield _sse(frames, f"{self.since}.0.0")
                if event is None:
                    error = "failed" if (await self.run.info()).state == "ended" else None
                elif isinstance(event, e.Ended | e.Started):
                    error = _error_of(event) if isinstance(event, e.Ended) else None
                elif chunk := await self._chunk(event, had[1:]):
                    yield chunk
        except Exception:
            logger.exception('The reply of run "%s" could not be streamed.', self.run.id)
            error = "failed"
        last = [*self._end_text(), *(self.fail(error, _ERRORS[error]) if error else self.finish())]
        yield _sse(last, _END) + self.LAST_LINE

    async def _events(self, since: int | None) -> AsyncIterator[Event | None]:
        """The reply's events, or one None if it has none. `since` is set before the first."""
        keeps, new = self.keeps, True
        if since is None and keeps is None and not self.run.message_id:
            await self.run.begun()
            since = await self._last_message(None)
        self.since = self.start = self._claim = since or 0
        empty = True
        async for event in self.run.reply_events(since=None if since is None else max(since, 1)):
            if empty and since is None:
                self.start = self._claim = getattr(event, "seq", 0)
                self.since = await self._last_message(f"{self.start + 1}.0")
            empty, new = False, event.seq > (keeps or 0) if isinstance(event, e.BaseEntry) else new
            if new or self._is_below(event):
                yield event
        if empty:
            yield None

    def _is_below(self, event: Event) -> bool:
        """Whether it is a sub-agent's request, which borrows the `seq` of the entry before it."""
        return isinstance(event, e.Requested) and event.request.run_id != self.run.id

    async def _last_message(self, before: str | None) -> int:
        while page := await self.run.messages(limit=1, before=before):
            if page[0].role == "user":
                return seq_of(page[0])
            before = page[0].id
        return 0

    async def _chunk(self, event: Event, had: tuple[int, ...]) -> str:
        """The event's frames, less what a client has that got as far as the entry and the offset in `had`."""
        if isinstance(event, TextReset | ToolOutput):
            self._reset |= isinstance(event, TextReset)
            return ""
        if not isinstance(event, TextDelta):
            frames, place = await self._entry(event), (event.seq, 0)
            if had and had[0] == event.seq and had[1] and not self._text:
                # The record lacks the text of a stream that broke, but the client has it.
                self._text = f"outlast-{event.seq}"
                list(self.text(self._text, "", first=True))
            return _sse(frames, f"{self.since}.{event.seq}.0") if self._is_below(event) or place > had else ""
        if self._reset:
            return ""
        known = max(had[1] - self._length, 0) if had and had[0] == self._claim else 0
        self._length += len(event.text)
        list(self._write(self._claim, event.text[:known]))
        frames, place = list(self._write(self._claim, event.text[known:])), (self._claim, self._length)
        return _sse(frames, f"{self.since}.{self._claim}.{self._length}") if place > had else ""

    async def _entry(self, entry: e.Entry) -> list[Frame]:
        match entry:
            case e.ModelCalled() if entry.purpose in e.SPOKEN:
                self._claim, self._length, self._reset = entry.seq, 0, False
                return [*self._end_text(), *self.step()]
            case e.ModelFailed() if entry.purpose in e.SPOKEN:
                return list(self._end_text(void=True))
            case e.Replied() if entry.purpose in e.SPOKEN:
                return list(self._replied(entry))
            case e.Checked(sent_back=True):
                return list(self._end_text(void=True))
            case e.Returned() if entry.tool != _QUESTION_TOOL:
                return [*await self._recall(entry), *self._returned(entry)]
            case e.Requested(request=request) if request.kind != "recovery":
                return list(self._requested(entry.seq, request))
            case e.Decided():
                self.requests.pop(entry.request_id, None)
        return []

    def _write(self, seq: int, delta: str) -> Frames:
        if delta:
            first, self._text = self._text is None, self._text or f"outlast-{seq}"
            yield from self.text(self._text, delta, first=first)

    def _end_text(self, *, void: bool = False) -> Frames:
        key, self._text = self._text, None
        return self.end_text(key, void=void) if key else iter(())

    def _replied(self, reply: e.Replied) -> Frames:
        """An answer's text stays open, since a check may yet send it back."""
        usable = reply.whole and not reply.call_in_text
        if self._reset or not usable:
            yield from self._end_text(void=True)
        if usable and (self._reset or not reply.text):
            yield from self._write(reply.seq, reply.text or reply.refusal or "")
        if reply.first_call:
            yield from self._end_text()
            for number, call in enumerate(reply.calls, reply.first_call):
                yield from self._announce(f"call-{number}", reply.seq, call.name, call.arguments)

    def _announce(self, key: str, seq: int, tool: str, arguments: str) -> Frames:
        if key not in self._calls and tool != _QUESTION_TOOL:
            self._calls.add(key)
            try:
                shown = read_arguments(arguments) if tool in self.show else {}
            except InvalidInput:
                shown = {}
            yield from self.call(key, seq, tool, shown)

    async def _recall(self, entry: e.Returned) -> Frames:
        """A client takes no result without its call, which may have been in an earlier reply."""
        key, arguments = f"call-{entry.call}", "{}"
        if key not in self._calls and entry.tool in self.show:
            arguments = json.dumps(
                next(c.arguments for c in reversed(await self.run.tool_calls()) if c.call == entry.call)
            )
        return self._announce(key, entry.seq, entry.tool, arguments)

    def _returned(self, entry: e.Returned) -> Frames:
        shown = entry.status == "ok" and entry.tool in self.show
        text = entry.text if shown else _RESULTS.get(entry.status, "It failed.")
        return self.result(f"call-{entry.call}", entry.seq, entry.status, text)

    def _requested(self, seq: int, request: Request) -> Frames:
        own = request.run_id == self.run.id
        key, self.requests[request.request_id] = (
            f"call-{request.call}" if own else request.request_id,
            request,
        )
        yield from self._end_text()
        if request.kind in ("question", "plan") and request.text:
            text = f"outlast-{seq}-{request.request_id}"
            yield from self.text(text, request.text, first=True)
            yield from self.end_text(text, void=False)
        if request.kind != "question":
            yield from self._announce(key, seq, request.tool or "", json.dumps(request.arguments or {}))
        yield from self.ask(key, seq, request)


def about(request: Request) -> Frame:
    """What a customer may know of a request. It is `reserved` if only named approvers can decide it."""
    return {"requestId": request.request_id, "kind": request.kind, "reserved": bool(request.required)}


def _error_of(ended: e.Ended) -> str | None:
    if ended.result.ok:
        return None
    causes = (ended.result.stats.stop_cause, ended.result.outcome.kind)
    return next((cause for cause in causes if cause in _ERRORS), "failed")


def _sse(frames: list[Frame], event_id: str) -> str:
    """The id goes with the last frame, so it stands for them all."""
    lines = [f"data: {json.dumps(frame)}\n\n" for frame in frames]
    return "".join([*lines[:-1], f"id: {event_id}\n", lines[-1]]) if lines else ""
