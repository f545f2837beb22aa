"""The one seam for code that observes or changes a step: it wraps each model call and each tool call.

Middleware runs in activities, outside any transaction. Tracing and the test kit's crash points use it.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, TypeVar

from .models import Model, Prompt, Reply, Stream
from .toolkit import Tool, ToolContext

C = TypeVar("C")
R = TypeVar("R")
Next = Callable[[C], Awaitable[R]]


@dataclass(frozen=True, slots=True)
class ModelInvocation:
    run_id: str
    model: Model
    prompt: Prompt
    stream: Stream


@dataclass(frozen=True, slots=True)
class ToolInvocation:
    """`number` counts the run's calls from 1, and `arguments` are validated."""

    ctx: ToolContext
    number: int
    tool: Tool[..., Any]
    arguments: dict[str, Any]


class Middleware:
    """Override either method. It may change the call that it passes on, and what it returns."""

    async def call_model(self, call: ModelInvocation, proceed: Next[ModelInvocation, Reply]) -> Reply:
        return await proceed(call)

    async def call_tool(self, call: ToolInvocation, proceed: Next[ToolInvocation, object]) -> object:
        return await proceed(call)


def chain(wrappers: Iterable[Callable[..., Awaitable[R]]], last: Next[C, R]) -> Next[C, R]:
    """The first wrapper is the outermost."""
    return reduce(lambda inner, wrapper: partial(wrapper, proceed=inner), reversed(list(wrappers)), last)
