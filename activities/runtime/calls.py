"""The tool calls that a worker is running."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from typing import Any, TypeVar

from outlast.toolkit.tool import Tool

T = TypeVar("T")

_QUICK_SECONDS = 0.1
_QUICK_CALLS_AFTER_A_SLOW_ONE = 3


@dataclass(eq=False)
class RunningCall:
    """`due` is its timeout by the loop's clock. `blocked` is how long it has itself blocked the loop."""

    run_id: str
    tool: Tool[..., Any]
    due: float
    blocked: float = 0

    def __str__(self) -> str:
        return f'tool "{self.tool.name}" in run "{self.run_id}"'


CURRENT_CALL: ContextVar[RunningCall] = ContextVar("outlast_call")


class RunningCalls:
    """Each call, under the task that runs it and the task that is to record its result."""

    def __init__(self) -> None:
        self.by_task: dict[asyncio.Task[Any] | None, RunningCall] = {}
        self._on_trial: dict[str, int] = {}

    def answers_quickly(self, tool: Tool[..., Any]) -> bool:
        """Whether it says so, or has done so lately on this worker."""
        return tool.quick or self._on_trial.get(tool.name) == 0

    def start(self, call: RunningCall, work: Callable[[], Awaitable[T]]) -> asyncio.Task[T]:
        """Run the call in a new task, whose result the current task records."""
        context = copy_context()
        context.run(CURRENT_CALL.set, call)
        task = asyncio.create_task(self._timed(call.tool.name, work), context=context)
        self.add(call, task)
        self.add(call, asyncio.current_task())
        return task

    async def _timed(self, name: str, work: Callable[[], Awaitable[T]]) -> T:
        began = time.monotonic()
        try:
            return await work()
        finally:
            slow = time.monotonic() - began > _QUICK_SECONDS
            left = max(self._on_trial.get(name, 0) - 1, 0)
            self._on_trial[name] = _QUICK_CALLS_AFTER_A_SLOW_ONE if slow else left

    def add(self, call: RunningCall, task: asyncio.Task[Any] | None) -> None:
        if task:
            self.by_task[task] = call
            task.add_done_callback(self.by_task.pop)

    def unsafe(self) -> list[RunningCall]:
        """Those that no other worker may run again."""
        return [call for call in dict.fromkeys(self.by_task.values()) if not call.tool.safe_to_rerun]
