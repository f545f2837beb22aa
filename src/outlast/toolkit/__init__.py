"""Tools: the decorator that makes one, and those that are built in."""

from .context import ToolContext
from .tool import Intent, Tool, tool

__all__ = ["Intent", "Tool", "ToolContext", "tool"]
