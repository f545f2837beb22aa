"""Where each signal goes, by the application's providers and the standard variables."""

import logging
import os
import sys
from functools import cache
from importlib.util import find_spec
from typing import Literal

from outlast.base.errors import InvalidInput
from outlast.base.extras import require

Signal = Literal["traces", "metrics", "logs"]
Route = Literal["application", "http/protobuf", "grpc"]

logger = logging.getLogger("outlast")
_PROVIDERS: dict[Signal, tuple[str, str]] = {
    "traces": ("opentelemetry.trace", "get_tracer_provider"),
    "metrics": ("opentelemetry.metrics", "get_meter_provider"),
    "logs": ("opentelemetry.logs", "get_logger_provider"),
}


def routes() -> dict[Signal, Route]:
    """The signals that are on."""
    if _variable("SDK_DISABLED") == "true":
        return {}
    return {signal: route for signal in _PROVIDERS if (route := _route(signal))}


def captures_content() -> bool:
    asked = _variable("INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT")
    return asked in ("true", "span_only", "span_and_event")


def _route(signal: Signal) -> Route | None:
    if _application_has(signal):
        return "application"
    exporters = {name.strip() for name in _variable(f"{signal}_EXPORTER").split(",")} - {""}
    if others := exporters - {"otlp", "none"}:
        _warn_once(signal, ", ".join(sorted(others)))
    if not ("otlp" in exporters if exporters else _otlp(signal, "ENDPOINT")):
        return None
    require("otlp", "The export that the OTEL_* variables ask for")
    match _otlp(signal, "PROTOCOL"):
        case "" | "http/protobuf":
            return "http/protobuf"
        case "grpc" if find_spec("opentelemetry.exporter.otlp.proto.grpc"):
            return "grpc"
        case "grpc":
            raise InvalidInput(
                "OTLP over gRPC needs `pip install opentelemetry-exporter-otlp-proto-grpc`. "
                "Install it, or set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf."
            )
        case other:
            raise InvalidInput(
                f'The OTLP protocol for {signal} is "{other}". '
                "Set OTEL_EXPORTER_OTLP_PROTOCOL to http/protobuf or grpc."
            )


@cache
def _warn_once(signal: Signal, exporters: str) -> None:
    logger.warning("Outlast exports %s only by OTLP. For %s, set a global provider.", signal, exporters)


def _application_has(signal: Signal) -> bool:
    # An application that has set a provider has imported its module.
    name, getter = _PROVIDERS[signal]
    if (module := sys.modules.get(name)) is None:
        return False
    # The API's own providers are its stand-ins for none.
    return not type(getattr(module, getter)()).__module__.startswith(name)


def _otlp(signal: Signal, name: str) -> str:
    return _variable(f"EXPORTER_OTLP_{signal}_{name}") or _variable(f"EXPORTER_OTLP_{name}")


def _variable(name: str) -> str:
    return os.environ.get(f"OTEL_{name.upper()}", "").strip().lower()
