"""Handing spans to OpenTelemetry: as spans, as `run.end` records and as measurements."""

import copy
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol

from opentelemetry import logs, metrics, trace
from opentelemetry.context import Context
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import Tracer, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.id_generator import IdGenerator
from opentelemetry.sdk.trace.sampling import Decision

from . import otlp
from .config import Route
from .conventions import structured
from .spans import Span, known
from .tracing import ATTEMPTS

Batch = Sequence[tuple[str, Span]]
"""Spans, each after its trace's id."""

_SCOPE = "outlast"
_EPOCH = datetime.fromtimestamp(0, UTC)
_FLUSH_MILLIS = 3000
_INFERENCE = "gen_ai.client.inference"
_SIDES = ("input_tokens", "output_tokens")
_TOKENS = [4**n for n in range(14)]
_SECONDS = [0.01 * 2**n for n in range(14)]
_LONG_SECONDS = [1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 86400, 7 * 86400]
_DIMENSIONS = (
    *("gen_ai.operation.name", "gen_ai.provider.name", "gen_ai.request.model", "gen_ai.agent.name"),
    *("gen_ai.tool.name", "error.type", "outlast.outcome", "outlast.request.kind", "outlast.decision"),
)


class Sink(Protocol):
    """Both methods block."""

    def send(self, batch: Batch) -> bool:
        """Whether the batch was taken."""

    def close(self) -> None: ...


class _Relay:
    """A sink whose own provider collects in memory, and which exports that itself to learn of a failure.

    It has no exporter when the provider is the application's.
    """

    _exporter: Any = None
    _memory: Any = None

    def _export(self, made: Sequence[object]) -> bool:
        self._memory.clear()
        return not made or self._exporter.export(made).name == "SUCCESS"

    def close(self) -> None:
        if self._exporter:
            self._exporter.shutdown()


class _GivenIds(IdGenerator):
    trace_id = span_id = 0

    def generate_trace_id(self) -> int:
        return self.trace_id

    def generate_span_id(self) -> int:
        return self.span_id


class ForeignProvider(Exception):
    """The application's tracer makes up its own ids."""


class Traces(_Relay):
    def __init__(self, route: Route) -> None:
        self._provider: Any = trace.get_tracer_provider()
        if route != "application":
            self._exporter, self._memory = otlp.exporter("traces", route), InMemorySpanExporter()
            self._provider = TracerProvider(resource=otlp.resource(), shutdown_on_exit=False)
            self._provider.add_span_processor(SimpleSpanProcessor(self._memory))
        if not isinstance(tracer := self._provider.get_tracer(_SCOPE), Tracer):
            raise ForeignProvider(type(self._provider).__name__)
        # The copy keeps the provider's sampler, limits and processors, and no one else gets its ids.
        self._tracer, self._ids = copy.copy(tracer), _GivenIds()
        self._tracer.id_generator = self._ids

    def span(self, trace_id: str, span_id: str) -> trace.Span:
        """A stand-in for one of ours, to be a parent. It is sampled if its trace's root will be."""
        root = self._tracer.sampler.should_sample(Context(), int(trace_id, 16), "invoke_agent")
        return _stand_in(trace_id, span_id, sampled=root.decision is Decision.RECORD_AND_SAMPLE)

    def send(self, batch: Batch) -> bool:
        for trace_id, span in batch:
            self._make(trace_id, span)
        if self._exporter:
            return self._export(self._memory.get_finished_spans())
        self._provider.force_flush(_FLUSH_MILLIS)
        return True

    def _make(self, trace_id: str, span: Span) -> None:
        self._ids.trace_id, self._ids.span_id = int(trace_id, 16), int(span.id, 16)
        parent = self.span(trace_id, span.parent) if span.parent else trace.INVALID_SPAN
        made = self._tracer.start_span(
            span.name,
            trace.set_span_in_context(parent, Context()),
            trace.SpanKind.CLIENT if span.operation == "chat" else trace.SpanKind.INTERNAL,
            known(span.attributes) | structured(span.content),
            start_time=_nanoseconds(span.start),
        )
        for event in span.events:
            made.add_event(event.name, known(event.attributes), _nanoseconds(event.at))
        if span.error:
            made.set_status(trace.StatusCode.ERROR, span.message)
        made.end(_nanoseconds(span.end))


class Logs(_Relay):
    def __init__(self, route: Route) -> None:
        self._provider: Any = logs.get_logger_provider()
        if route != "application":
            self._exporter, self._memory = otlp.exporter("logs", route), InMemoryLogRecordExporter()
            self._provider = LoggerProvider(resource=otlp.resource(), shutdown_on_exit=False)
            self._provider.add_log_record_processor(SimpleLogRecordProcessor(self._memory))
        self._logger = self._provider.get_logger(_SCOPE)

    def send(self, batch: Batch) -> bool:
        ended = [(trace_id, span) for trace_id, span in batch if span.operation == "invoke_agent"]
        for trace_id, span in ended:
            severity = logs.SeverityNumber.WARN if span.error else logs.SeverityNumber.INFO
            self._logger.emit(
                event_name="run.end",
                body="run.end",
                timestamp=_nanoseconds(span.end),
                context=trace.set_span_in_context(_stand_in(trace_id, span.id, sampled=True), Context()),
                severity_number=severity,
                severity_text=severity.name,
                attributes=known(span.attributes),
            )
        if self._exporter:
            return self._export(self._memory.get_finished_logs())
        if ended and isinstance(self._provider, LoggerProvider):
            self._provider.force_flush(_FLUSH_MILLIS)
        return True


class Metrics:
    """Each span is counted once, by the worker that takes it, and the provider exports the sums."""

    def __init__(self, route: Route) -> None:
        self._own = None
        if route != "application":
            reader = PeriodicExportingMetricReader(otlp.exporter("metrics", route))
            self._own = MeterProvider([reader], otlp.resource(), shutdown_on_exit=False)
        meter = (self._own or metrics.get_meter_provider()).get_meter(_SCOPE)

        def histogram(name: str, unit: str, about: str, bounds: Sequence[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, about, explicit_bucket_boundaries_advisory=bounds)

        self._tokens = {
            kind: histogram(f"{_INFERENCE}.operation.{kind}", "{token}", "Tokens of a model call", _TOKENS)
            for kind in _SIDES
        }
        self._usage = {
            kind: meter.create_counter(f"{_INFERENCE}.usage.{kind}", "{token}", "Tokens used")
            for kind in (*_SIDES, "cache_read.input_tokens", "cache_write.input_tokens")
        }
        self._cost = meter.create_counter("outlast.cost", "{USD}", "What model calls cost")
        self._durations = {
            "chat": histogram(f"{_INFERENCE}.duration", "s", "A model call", _SECONDS),
            "execute_tool": histogram("gen_ai.execute_tool.duration", "s", "A tool call", _SECONDS),
            "check": histogram("outlast.check.duration", "s", "The checks of an answer", _SECONDS),
            "wait": histogram("outlast.wait.duration", "s", "A wait for a person", _LONG_SECONDS),
            "invoke_agent": histogram(
                "gen_ai.invoke_agent.duration", "s", "A segment of a run", _LONG_SECONDS
            ),
        }

    def send(self, batch: Batch) -> bool:
        for _, span in batch:
            # A call that never ran took no time, and a model may have made its name up.
            if span.attributes.get(ATTEMPTS) != 0:
                self._measure(span)
        return True

    def close(self) -> None:
        if self._own:
            self._own.shutdown(_FLUSH_MILLIS)

    def _measure(self, span: Span) -> None:
        by = known({name: span.attributes.get(name) for name in _DIMENSIONS})
        self._durations[span.operation].record((span.end - span.start).total_seconds(), by)
        for kind, counter in self._usage.items() if span.operation == "chat" else ():
            count = given if isinstance(given := span.attributes.get(f"gen_ai.usage.{kind}"), int) else 0
            if count:
                counter.add(count, {**by, "gen_ai.token.modality": "unknown"})
            if kind in self._tokens:
                self._tokens[kind].record(count, by)
        if isinstance(cost := span.attributes.get("outlast.cost_usd"), int | float):
            self._cost.add(cost, by)


def _stand_in(trace_id: str, span_id: str, *, sampled: bool) -> trace.Span:
    flags = trace.TraceFlags(trace.TraceFlags.SAMPLED if sampled else trace.TraceFlags.DEFAULT)
    return trace.NonRecordingSpan(trace.SpanContext(int(trace_id, 16), int(span_id, 16), False, flags))


def _nanoseconds(at: datetime) -> int:
    return (at - _EPOCH) // timedelta(microseconds=1) * 1000
