"""The `todo` tool."""

from typing import Annotated, Any

from pydantic import Field

from outlast.core.context.todo import TODO_TOOL, TodoStep
from outlast.core.log.entries import TodoUpdated

from .tool import Tool, tool


@tool(name=TODO_TOOL, read_only=True, quick=True, private=False)
async def _todo(steps: Annotated[list[TodoStep], Field(max_length=100)]) -> TodoUpdated:
    """Keep a list of the steps of a longer task. Send the whole list each time, and tick steps off as you go.

    Args:
        steps: Every step in order, with its status.
    """
    return TodoUpdated(steps=tuple(steps))


def todo() -> Tool[..., Any]:
    """A tool with which the model keeps a list of its steps. The list survives compaction."""
    return _todo
