"""The transcript and audit store."""

from outlast.core.log.receipts import read_receipt

from .audit import Verification
from .health import Health, HealthQuery
from .prune import Pruned
from .queries import RunFilter
from .records import RunInfo, ToolCall
from .store import Store

__all__ = [
    "Health",
    "HealthQuery",
    "Pruned",
    "RunFilter",
    "RunInfo",
    "Store",
    "ToolCall",
    "Verification",
    "read_receipt",
]
