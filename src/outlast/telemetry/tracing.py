"""From one segment's entries to its spans. This is pure, and can be saved between any two entries."""

from datetime import datetime

from pydantic import BaseModel, Field

from outlast.base.text import canonical, clip
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Failed

from . import conventions
from .conventions import cut
from .spans import Attributes, Event, Operation, Span, call_span_id, span_id

ATTEMPTS = "outlast.tool.attempts"
_MAX_EVENTS = 100
_AGENT, _CHECK = "agent", "check"


class Tracing(BaseModel):
    """The spans that have begun and not ended.

    Attributes:
        parent: For a sub-agent, the span of the call that began it.
        shared: The attributes that every span has.
        answered: When the model last spoke, which is when a check begins.
    """

    trace_id: str
    run_id: str
    segment: int
    parent: str | None = None
    shared: Attributes = Field(default_factory=dict)
    answered: datetime | None = None
    open: dict[str, Span] = Field(default_factory=dict)

    def take(self, entry: e.Entry) -> list[Span]:
        """The spans that the entry ends."""
        match entry:
            case e.Started():
                self._start(entry)
            case e.ModelCalled():
                return self._ask(entry)
            case e.Replied() | e.ModelFailed():
                return [self._hear(entry)]
            case e.CallJudged() | e.Dispatched() | e.Sleeping() | e.Spawned() | e.Joined():
                self._follow(entry)
            case e.Returned():
                return [self._return(entry)]
            case e.Requested():
                self._wait(entry)
            case e.Decided():
                return [self._decide(entry)]
            case e.Checked():
                return [self._check(entry)]
            case e.Ended():
                return self._end(entry)
            case e.Noticed():
                _note(self.open[_AGENT], entry, {"outlast.guard": entry.guard})
            case e.Stalled():
                _note(self.open[_AGENT], entry, {"error.type": entry.error.kind})
            case e.Steered() | e.Paused() | e.Unpaused() | e.Stopping() | e.Compacted() | e.Breached():
                _note(self.open[_AGENT], entry, {})
        return []

    def forget_content(self, *ended: Span) -> None:
        for span in (*ended, *self.open.values()):
            span.content, span.message = {}, None

    def _open(self, key: str, operation: Operation, subject: str, entry: e.Entry) -> Span:
        span = self.open[key] = Span(
            id=span_id(self.trace_id, self.run_id, entry.seq),
            parent=self.parent if key == _AGENT else self.open[_AGENT].id,
            operation=operation,
            subject=subject,
            start=entry.at,
            end=entry.at,
            attributes={**self.shared, "outlast.turn": entry.turn or None},
        )
        if operation not in ("wait", "check"):
            span.attributes["gen_ai.operation.name"] = operation
        return span

    def _close(self, key: str, entry: e.Entry, error: str | None = None, message: str | None = None) -> Span:
        span = self.open.pop(key)
        # Two workers' clocks may differ.
        span.end = max(entry.at, span.start)
        if error:
            span.error, span.message, span.attributes["error.type"] = error, cut(message), error
        return span

    def _start(self, entry: e.Started) -> None:
        self.shared = {
            "gen_ai.agent.name": entry.agent,
            "gen_ai.conversation.id": self.run_id,
            "outlast.run.id": self.run_id,
            "outlast.segment": entry.segment,
        }
        span = self._open(_AGENT, "invoke_agent", entry.agent, entry)
        span.content = conventions.asked(entry.task)
        span.attributes |= {
            **conventions.model(entry.model),
            **{f"outlast.label.{name}": value for name, value in entry.labels.items()},
            "outlast.parent.id": entry.lineage.parent_id if entry.lineage else None,
            "outlast.root.id": entry.lineage.root_id if entry.lineage else None,
        }

    def _ask(self, entry: e.ModelCalled) -> list[Span]:
        model = conventions.model(entry.model)
        span = self._open(f"chat {entry.step}", "chat", str(model["gen_ai.request.model"]), entry)
        span.attributes |= {**model, "outlast.purpose": entry.purpose}
        if entry.purpose == "review":
            span.parent = self._checking(entry).id
        elif _CHECK in self.open:
            return [self._close(_CHECK, entry, "interrupted")]
        return []

    def _hear(self, entry: e.Replied | e.ModelFailed) -> Span:
        if isinstance(entry, e.ModelFailed):
            span = self._close(f"chat {entry.step}", entry, entry.error.kind, entry.error.message)
            span.content = conventions.said(entry.text, ())
        else:
            span = self._close(f"chat {entry.step}", entry)
            span.content = conventions.said(entry.text, entry.calls)
            self.answered = entry.at if entry.purpose in e.SPOKEN else self.answered
            for number, call in enumerate(entry.calls, entry.first_call) if entry.first_call else ():
                planned = self._call(number, call.name, entry)
                planned.attributes["gen_ai.tool.call.id"] = clip(call.id, 200)
                planned.content["gen_ai.tool.call.arguments"] = cut(call.arguments)
        span.attributes |= conventions.bill(entry)
        return span

    def _call(self, number: int, tool: str, entry: e.Entry) -> Span:
        if (span := self.open.get(f"call {number}")) is None:
            span = self._open(f"call {number}", "execute_tool", clip(tool, 80), entry)
            span.id = call_span_id(self.trace_id, self.run_id, self.segment, number)
            span.attributes |= {"gen_ai.tool.name": span.subject, "gen_ai.tool.type": "function", ATTEMPTS: 0}
        return span

    def _follow(self, entry: e.CallJudged | e.Dispatched | e.Sleeping | e.Spawned | e.Joined) -> None:
        span = self._call(entry.call, entry.tool, entry)
        attempts = span.attributes[ATTEMPTS]
        match entry:
            case e.CallJudged():
                span.attributes["outlast.ruling"] = entry.ruling.effect
            case e.Dispatched() if isinstance(attempts, int):
                span.start = span.start if attempts else entry.at
                span.attributes[ATTEMPTS] = attempts + 1
            case e.Sleeping():
                _note(span, entry, {"outlast.until": entry.until.isoformat()})
            case e.Spawned() | e.Joined():
                span.attributes["outlast.child.id"] = entry.run_id
                if not attempts:
                    # The sub-agent was resumed with this segment.
                    span.start, span.attributes[ATTEMPTS] = self.open[_AGENT].start, 1

    def _return(self, entry: e.Returned) -> Span:
        span = self._call(entry.call, entry.tool, entry)
        span.start = span.start if span.attributes[ATTEMPTS] else entry.at
        span.attributes["outlast.tool.status"] = entry.status
        span.content["gen_ai.tool.call.result"] = cut(entry.text)
        error = {"ok": None, "skipped": None, "error": "tool_error"}.get(entry.status, entry.status)
        return self._close(f"call {entry.call}", entry, error, entry.text)

    def _wait(self, entry: e.Requested) -> None:
        request = entry.request
        span = self._open(f"wait {request.request_id}", "wait", request.kind, entry)
        span.content = {
            "outlast.request.reason": cut(request.reason),
            "outlast.request.text": cut(request.text),
        }
        span.attributes |= {
            "outlast.request.id": request.request_id,
            "outlast.request.kind": request.kind,
            "gen_ai.tool.name": request.tool,
        }

    def _decide(self, entry: e.Decided) -> Span:
        span = self._close(f"wait {entry.request_id}", entry)
        span.attributes |= {"outlast.decision": entry.decision, "outlast.decision.via": entry.via}
        span.content |= {
            "outlast.decision.by": entry.by,
            "outlast.decision.text": cut(entry.text or entry.reason),
        }
        if entry.arguments is not None and (call := self.open.get(f"call {entry.call}")):
            call.content["gen_ai.tool.call.arguments"] = cut(canonical(entry.arguments))
        return span

    def _checking(self, entry: e.Entry) -> Span:
        if (span := self.open.get(_CHECK)) is None:
            span = self._open(_CHECK, "check", "", entry)
            # The entry may open a reviewer's span too.
            span.id, span.start = span_id(self.trace_id, self.run_id, -entry.seq), self.answered or entry.at
        return span

    def _check(self, entry: e.Checked) -> Span:
        verdict = entry.verdict
        self._checking(entry).attributes |= {
            "outlast.check.passed": verdict.passed if verdict else None,
            "outlast.check.count": len(entry.results),
            "outlast.check.failures": sum(not each.passed for each in entry.results.values()),
            "outlast.check.sent_back": entry.sent_back,
        }
        if verdict is None or verdict.passed:
            return self._close(_CHECK, entry)
        return self._close(_CHECK, entry, "seal_breach" if entry.breach else "check_failed", verdict.reason)

    def _end(self, entry: e.Ended) -> list[Span]:
        left = [self._close(key, entry, "interrupted") for key in list(self.open) if key != _AGENT]
        result, cause = entry.result, entry.summary.stop_cause
        if isinstance(result.outcome, Failed):
            span = self._close(_AGENT, entry, result.outcome.error.kind, result.outcome.error.message)
        elif result.ok or cause == "cancelled":
            span = self._close(_AGENT, entry)
        else:
            span = self._close(_AGENT, entry, "check_failed" if cause == "completed" else cause)
        span.attributes |= {**conventions.ending(entry), "outlast.turn": None}
        span.content |= conventions.said(result.text, ())
        return [*left, span]


def _note(span: Span, entry: e.Entry, attributes: Attributes) -> None:
    if len(span.events) < _MAX_EVENTS:
        span.events.append(Event(name=f"outlast.{entry.kind}", at=entry.at, attributes=attributes))
