"""The transcript and audit store."""

from .audit import Verification, read_receipt
from .health import Health, HealthQuery
from .queries import RunFilter
from .records import RunInfo, ToolCall
from .store import Store

__all__ = [
    "Health",
    "HealthQuery",
    "RunFilter",
    "RunInfo",
    "Store",
    "ToolCall",
    "Verification",
    "read_receipt",
]
