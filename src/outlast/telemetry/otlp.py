"""The official exporters, which read their own variables."""

import importlib
from typing import Any

from opentelemetry.sdk.resources import SERVICE_NAME, Resource

from .config import Route, Signal

_EXPORTERS = {
    "traces": ("trace_exporter", "OTLPSpanExporter"),
    "metrics": ("metric_exporter", "OTLPMetricExporter"),
    "logs": ("log_exporter", "OTLPLogExporter"),
}


def exporter(signal: Signal, route: Route) -> Any:
    transport, (module, name) = route.partition("/")[0], _EXPORTERS[signal]
    found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}")
    return getattr(found, name)()


def resource() -> Resource:
    found = Resource.create()
    unnamed = str(found.attributes[SERVICE_NAME]).startswith("unknown_service")
    return found.merge(Resource({SERVICE_NAME: "outlast"})) if unnamed else found
