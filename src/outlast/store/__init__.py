"""The transcript and audit store."""

from outlast.core.log.receipts import read_receipt

from .audit import Verification
from .errors import StoreError, StoreKeyError, StoreUnavailable
from .health import Health, HealthQuery
from .ledger import Spent
from .prune import Pruned
from .queries import LAST_SEQ, RunFilter
from .records import RunInfo, ToolCall
from .store import Store
from .views import Series, Suggestions, Used

__all__ = [
    "LAST_SEQ",
    "Health",
    "HealthQuery",
    "Pruned",
    "RunFilter",
    "RunInfo",
    "Series",
    "Spent",
    "Store",
    "StoreError",
    "StoreKeyError",
    "StoreUnavailable",
    "Suggestions",
    "ToolCall",
    "Used",
    "Verification",
    "read_receipt",
]
