"""Tools: the decorator that makes one, and those that are built in.

The name `tool` is the decorator here. Reach its module with `from outlast.toolkit.tool import ...`.
"""

from typing import TYPE_CHECKING

from outlast.base.lazy import lazy_names

from .context import ToolContext
from .tool import Intent, Tool, tool
from .toolset import Toolset

# These bring libraries of their own, which only the agents that use them should wait for.
if TYPE_CHECKING:
    from ._fetch import fetch
    from ._files.tools import files
    from ._mcp import mcp, mcp_config
    from ._project import project
    from ._shell import Sandbox, shell
    from .people import ask_user
    from .planning import todo
    from .waiting import wait

__all__ = [
    "Intent",
    "Sandbox",
    "Tool",
    "ToolContext",
    "Toolset",
    "ask_user",
    "fetch",
    "files",
    "mcp",
    "mcp_config",
    "project",
    "shell",
    "todo",
    "tool",
    "wait",
]

if not TYPE_CHECKING:
    __getattr__ = lazy_names(globals())
