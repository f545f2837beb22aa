"""The `todo` tool."""

from typing import Annotated

from pydantic import Field

from outlast.core.context.todo import TODO_TOOL, TodoStep
from outlast.core.log.entries import TodoUpdated

from .tool import tool


@tool(name=TODO_TOOL, read_only=True, quick=True, private=False)
async def todo(steps: Annotated[list[TodoStep], Field(max_length=100)]) -> TodoUpdated:
    """Keep a list of the steps of a longer task. Send the whole list each time, and tick steps off as you go.

    Args:
        steps: Every step in order, with its status.
    """
    return TodoUpdated(steps=tuple(steps))
