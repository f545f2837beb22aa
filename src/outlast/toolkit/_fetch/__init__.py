"""The `fetch` tool."""

from .targets import net_subject
from .tools import fetch

__all__ = ["fetch", "net_subject"]
