"""OpenTelemetry, worked out from the record. Nothing of it is imported until a worker has a use for it."""

from .switch import Telemetry

__all__ = ["Telemetry"]
