"""A run's entries."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from outlast.core import entries as e
from outlast.core.messages import Call
from outlast.core.text import clip

from ..terminal import Line, quoted
from .figures import count, duration, spend

_WORD = 10
_TIME = len("00:00:00  ")
_PAST = {
    "approve": "approved",
    "deny": "denied",
    "answer": "answered",
    "revise": "sent back",
    "abort": "aborted",
}
_EFFECTS = {"allow": "allowed", "ask": "asks", "deny": "refused"}


class Told(NamedTuple):
    """An entry as a word, a line about it, and the longer text that it carries."""

    word: str
    style: str
    headline: str
    body: str = ""

    def line(self, width: int | None) -> Line:
        """The headline and as much of the body as fits."""
        room = max((width or 160) - _WORD - 1, 40)
        start = " ".join(self.body[: 4 * room].split())
        left = room - len(self.headline) - 2
        rest = f"{'  ' if self.headline else ''}{clip(start, left)}" if start and left > 8 else ""
        return [(f"{self.word:<{_WORD - 1}} ", self.style), self.headline, (rest, "dim")]


def tell(entry: e.Entry) -> Told:
    match entry:
        case e.Started():
            return Told("started", "bold", f"{entry.agent} on {entry.model or 'no model'}", entry.task)
        case e.Prepared():
            return Told("workspace", "dim", entry.workspace or "none")
        case e.Asked():
            what = "last answer, with no tools" if entry.purpose == "forced_answer" else entry.model
            return Told("model", "dim", what + _attempt(entry.attempt))
        case e.Replied():
            used = spend(entry.usage.total, entry.cost_usd) if entry.usage else "usage unknown"
            note = "" if entry.whole else ", cut off or empty"
            body = [entry.text, entry.refusal, *(f"{call.name} {call.arguments}" for call in entry.calls)]
            return Told("reply", "cyan", used + note, "\n".join(filter(None, body)))
        case e.Unanswered(retry_at=None):
            return Told("no reply", "red", f"{entry.error.kind}: {entry.error.message}", entry.text)
        case e.Unanswered(retry_at=retry_at) if retry_at:
            wait = duration((retry_at - entry.at).total_seconds())
            return Told("retry", "yellow", f"in {wait}, after {entry.error.kind}: {entry.error.message}")
        case e.Gated():
            return Told(_EFFECTS[entry.ruling.effect], "dim", f"{entry.tool}: {entry.ruling.reason}")
        case e.Dispatched():
            return Told("running", "dim", entry.tool + _attempt(entry.attempt))
        case e.Returned():
            style = "green" if entry.status == "ok" else "red"
            status = "" if entry.status == "ok" else f" ({entry.status})"
            return Told("result", style, entry.tool + status, entry.text)
        case e.LateResult():
            return Told("late", "yellow", f"{entry.tool} finished after all ({entry.status})", entry.text)
        case e.Requested(request=request):
            return Told("request", "yellow", f"{request.kind} of {request.tool}, {request.request_id}")
        case e.Decided():
            edit = (
                ""
                if entry.arguments is None
                else f"edited to {json.dumps(entry.arguments, ensure_ascii=False)}"
            )
            body = [entry.text, edit, *(f"remember {rule}" for rule in entry.remember)]
            word = _PAST.get(entry.decision, entry.decision)
            return Told(
                word, "magenta", f"{entry.request_id} {_signed(entry)}", "\n".join(filter(None, body))
            )
        case e.Steered():
            return Told("steered", "magenta", _signed(entry), entry.text)
        case e.Paused() | e.Unpaused():
            return Told(f"{entry.kind}d", "magenta", _signed(entry))
        case e.Stopping():
            return Told("stopping", "magenta", f"{entry.cause} {_signed(entry)}")
        case e.Ignored():
            return Told("ignored", "yellow", f"{entry.signal} signal: {entry.reason}", entry.payload)
        case e.Noticed():
            return Told("notice", "yellow", entry.guard, entry.text)
        case e.Ended(summary=summary):
            return Told("ended", "bold", f"{summary.outcome} after {count(summary.turns, 'turn')}")
    fields = entry.model_dump(mode="json", exclude={"kind", *e.BaseEntry.model_fields}, exclude_none=True)
    return Told(entry.kind, "dim", "", json.dumps(fields, ensure_ascii=False) if fields else "")


def tell_call(call: Call) -> Told:
    return Told("call", "cyan", clip(call.name, 80), call.arguments)


def trail(entries: Iterable[e.Entry], *, brief: bool, width: int | None) -> Iterator[Line]:
    """The audit trail: every entry with its time, and its whole text unless `brief`."""
    day = None
    for entry in entries:
        at, told = entry.at.astimezone(), tell(entry)
        if at.date() != day:
            day = at.date()
            yield [(f"{at:%Y-%m-%d (%Z)}", "dim")]
        head = told if brief else told._replace(body="")
        yield [(f"{at:%H:%M:%S}  ", "dim"), *head.line(width and width - _TIME)]
        if told.body and not brief:
            yield from quoted(told.body)


def _attempt(number: int) -> str:
    return f", attempt {number}" if number > 1 else ""


def _signed(entry: e.Decided | e.Steered | e.Paused | e.Unpaused | e.Stopping) -> str:
    parts = (
        entry.by and f"by {entry.by}",
        entry.via and f"via {entry.via}",
        entry.reason and f"({entry.reason})",
    )
    return " ".join(filter(None, parts))
