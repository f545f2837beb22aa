"""The transcript and audit store."""

from .queries import RunFilter
from .records import RunInfo, ToolCall
from .store import Store

__all__ = ["RunFilter", "RunInfo", "Store", "ToolCall"]
