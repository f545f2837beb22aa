"""A run's entries."""

import json
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from outlast.base.text import clip
from outlast.core.context.messages import Call
from outlast.core.context.todo import show_todo
from outlast.core.log import entries as e

from ..terminal import Line, quoted
from . import findings
from .figures import count, duration, moment, spend
from .results import outcome_of, standing_of

_WORD = 10
_TIME = len("00:00:00  ")
_PAST = {
    "approve": "approved",
    "deny": "denied",
    "answer": "answered",
    "revise": "sent back",
    "abort": "aborted",
}
_PURPOSES = {
    "forced_answer": ", for a last answer with no tools",
    "summary": ", to summarise the earlier turns",
    "review": ", to review the work",
    "step_judge": ", to judge a step",
}
_SPEAKERS = {"summary": "summary", "review": "review", "step_judge": "judge"}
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
            word, more = ("started", "") if entry.segment == 1 else ("resumed", f", segment {entry.segment}")
            return Told(word, "bold", f"{entry.agent} on {entry.model or 'no model'}{more}", entry.task)
        case e.Prepared(seals=seals) if seals:
            hashes = "\n".join(f"{path}  {digest[:12]}" for path, digest in entry.contract.items())
            return Told(
                "sealed", "blue", f"{count(len(entry.contract), 'file')} in {entry.workspace}", hashes
            )
        case e.Prepared():
            return Told("workspace", "dim", entry.workspace or "none")
        case e.ModelCalled():
            why = _PURPOSES.get(entry.purpose, "") + _attempt(entry.attempt)
            return Told("model", "dim", entry.model + why + _drawn(entry))
        case e.Replied():
            used = spend(entry.usage.total, entry.cost_usd) if entry.usage else "usage unknown"
            note = "" if entry.whole else f", {fault_of(entry)}"
            body = [entry.text, entry.refusal, *(f"{call.name} {call.arguments}" for call in entry.calls)]
            return Told(
                _SPEAKERS.get(entry.purpose, "reply"), "cyan", used + note, "\n".join(filter(None, body))
            )
        case e.ModelFailed(retry_at=None):
            who = f"the {_SPEAKERS[entry.purpose]} call, " if entry.purpose in _SPEAKERS else ""
            return Told("no reply", "red", f"{who}{entry.error.kind}: {entry.error.message}", entry.text)
        case e.ModelFailed(retry_at=retry_at) if retry_at:
            wait = duration((retry_at - entry.at).total_seconds())
            return Told("retry", "yellow", f"in {wait}, after {entry.error.kind}: {entry.error.message}")
        case e.CallJudged():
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
        case (
            e.Noticed()
            | e.Checked()
            | e.Breached()
            | e.TodoUpdated()
            | e.Escalated()
            | e.ConditionsMeasured()
        ):
            return _tell_finding(entry)
        case e.Sleeping() | e.Woken() | e.Spawned() | e.Joined() | e.Compacted() | e.Tainted() | e.Forked():
            return _tell_course(entry)
        case e.Ended(result=result):
            turns = count(entry.summary.turns, "turn")
            return Told("ended", "bold", f"{outcome_of(result)} after {turns}, {standing_of(result)}")
        case e.Heard():
            return Told("heard", "dim", "")
    return Told("unknown", "dim", "a later release wrote it", entry.model_dump_json(include={"stored"}))


def _tell_course(
    entry: e.Sleeping | e.Woken | e.Spawned | e.Joined | e.Compacted | e.Tainted | e.Forked,
) -> Told:
    match entry:
        case e.Sleeping():
            wait = duration((entry.until - entry.at).total_seconds())
            return Told(
                "sleeping", "yellow", f"{entry.tool} for {wait}, until {moment(entry.until)}", entry.reason
            )
        case e.Woken():
            return Told("woken", "magenta", _signed(entry))
        case e.Spawned():
            return Told("spawned", "blue", f"{entry.agent} as {entry.run_id}", entry.task)
        case e.Joined():
            used = spend(entry.usage.total, entry.cost_usd, complete=entry.usage_complete)
            return Told("joined", "blue", f"{entry.run_id}, {used}")
        case e.Compacted(cut=cut):
            done = [f"{entry.tokens_before:,} to {count(entry.tokens_after, 'token')}"]
            if cut.thin:
                done.append(f"{count(len(cut.thin), 'result')} shortened")
            if cut.before:
                done.append(
                    f"earlier turns {'summarised' if entry.summarised else 'cut with no summary call'}"
                )
            return Told("compacted", "blue", ", ".join(done), entry.summary)
        case e.Tainted():
            read = " and ".join(name for name, flag in entry.taint if flag)
            return Told("tainted", "yellow", f"the tree has read {read} data")
        case e.Forked():
            return Told("forked", "bold", f"from {entry.source}, after turn {entry.turn}")


def _tell_finding(
    entry: e.Noticed | e.Checked | e.Breached | e.TodoUpdated | e.Escalated | e.ConditionsMeasured,
) -> Told:
    match entry:
        case e.Noticed():
            # Only a "notice" is something that the model was told.
            word, style = (
                ("stuck", "red") if entry.cause else ("noted" if entry.quiet else "notice", "yellow")
            )
            return Told(word, style, entry.guard.replace("_", " "), entry.text)
        case e.Checked(verdict=verdict):
            style = "red" if verdict and not verdict.passed else "green"
            return Told("check", style, findings.check_headline(entry), findings.check_body(entry))
        case e.Breached():
            return Told("breach", "bold red", "", entry.description)
        case e.TodoUpdated(steps=steps):
            done = sum(step.status == "done" for step in steps)
            return Told("todo", "blue", f"{done} of {count(len(steps), 'step')} done", show_todo(steps))
        case e.Escalated():
            doubt = f'Step "{entry.step}": {entry.why}'
            return Told("doubt", "yellow", findings.escalation_headline(entry), doubt)
        case e.ConditionsMeasured():
            return Told("machine", "dim", findings.conditions(entry.conditions))


def fault_of(reply: e.Replied) -> str:
    return "a tool call written as text" if reply.call_in_text else "cut off or empty"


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


def _drawn(entry: e.ModelCalled) -> str:
    if entry.draw is None:
        return ""
    reserved = entry.draw.reserved
    return f", draws up to {spend(reserved.tokens, reserved.usd if entry.priced else None)}"


def _attempt(number: int) -> str:
    return f", attempt {number}" if number > 1 else ""


def _signed(entry: e.Decided | e.Steered | e.Paused | e.Unpaused | e.Stopping | e.Woken) -> str:
    parts = (
        entry.by and f"by {entry.by}",
        entry.via and f"via {entry.via}",
        entry.reason and f"({entry.reason})",
    )
    return " ".join(filter(None, parts))
