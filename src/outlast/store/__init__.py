"""The transcript and audit store."""

from outlast.core.receipts import read_receipt

from .audit import Verification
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
