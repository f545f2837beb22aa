"""Tools: the decorator that makes one, and those that are built in.

The name `tool` is the decorator here. Reach its module with `from outlast.toolkit.tool import ...`.
"""

from typing import Any

from .context import ToolContext
from .tool import Intent, Tool, tool

__all__ = ["Intent", "Tool", "ToolContext", "files", "tool"]


def files() -> list[Tool[..., Any]]:
    """Tools that read, write, edit, list and search the files of the agent's workspace."""
    from .filesystem.tools import TOOLS

    return list(TOOLS)
