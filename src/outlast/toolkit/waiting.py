"""The `wait` tool."""

from datetime import timedelta
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from outlast.base.records import LONGEST
from outlast.core.protocol.steps import WAIT_TOOL

from .tool import Tool, tool


class Wait(NamedTuple):
    duration: timedelta
    reason: str


@tool(name=WAIT_TOOL, read_only=True, private=False)
async def _wait(seconds: Annotated[float, Field(gt=0, le=LONGEST.total_seconds())], reason: str = "") -> Wait:
    """Sleep at no cost, for seconds or for days. A message or a person can end the wait early.

    Args:
        seconds: How long to sleep.
        reason: What you are waiting for. People see it.
    """
    return Wait(timedelta(seconds=seconds), reason)


def wait() -> Tool[..., Any]:
    """A tool with which the model sleeps on a durable timer. `send` and `wake` end the sleep."""
    return _wait
