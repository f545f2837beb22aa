"""Tools: the decorator that makes one, and those that are built in.

The name `tool` is the decorator here. Reach its module with `from outlast.toolkit.tool import ...`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .context import ToolContext
from .tool import Intent, Tool, tool

if TYPE_CHECKING:
    from ._fetch import fetch
    from ._mcp import mcp
    from ._shell import Sandbox, shell

__all__ = [
    "Intent",
    "Sandbox",
    "Tool",
    "ToolContext",
    "ask_user",
    "fetch",
    "files",
    "mcp",
    "shell",
    "todo",
    "tool",
]

# Each brings libraries of its own, which only the agents that use it should wait for.
_MODULES = {"Sandbox": "_shell", "shell": "_shell", "fetch": "_fetch", "mcp": "_mcp"}


def files() -> list[Tool[..., Any]]:
    """Tools that read, write, edit, list and search the files of the agent's workspace."""
    from ._files.tools import TOOLS

    return list(TOOLS)


def ask_user() -> Tool[..., Any]:
    """A tool with which the model puts a question to a person."""
    from .people import ASK_USER

    return ASK_USER


def todo() -> Tool[..., Any]:
    """A tool with which the model keeps a list of its steps. The list survives compaction."""
    from .planning import todo

    return todo


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
