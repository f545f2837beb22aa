"""Hooks: your own code around what enters a run, what it does and what leaves it.

A hook is any object with one or more of the methods of `Hooks`, each sync or async. It need not inherit.
"""

from dataclasses import dataclass
from typing import Any, Protocol

from .base.errors import InvalidInput
from .base.text import suggest
from .core.protocol.outcomes import RunResult
from .toolkit.context import ToolContext

EVENTS = ("on_input", "on_call", "on_result", "on_output", "on_end")


class Blocked(Exception):
    """Raised by a hook. A call gets the reason as its error. Input or output ends the segment as refused."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = str(reason)


@dataclass(frozen=True, slots=True)
class HookCall:
    """A call as a hook sees it. `arguments` are validated, and `number` counts the run's calls from 1."""

    name: str
    arguments: dict[str, Any]
    number: int


class Hooks(Protocol):
    """The methods that a hook may have. One that is given text returns the text to use."""

    def on_input(self, ctx: ToolContext, text: str) -> str:
        """A task, a message, an imported one, a file's name or text, or a person's answer, reason or edit."""

    def on_call(self, ctx: ToolContext, call: HookCall) -> None:
        """A call that the policy or a person has let through, just before it runs."""

    def on_result(self, ctx: ToolContext, call: HookCall, text: str) -> str:
        """A call's result, error or preview. A check's text and a tool's instructions have the number 0."""

    def on_output(self, ctx: ToolContext, text: str) -> str:
        """The text of a reply or a refusal, and a question or a plan for a person."""

    def on_end(self, ctx: ToolContext, result: RunResult) -> None:
        """The ending of a segment. It runs at least once, with the same `ctx.idempotency_key` each time."""


def as_hooks(given: Any, agent: str) -> tuple[object, ...]:
    """A guard that is misspelt or not instantiated would never run, so it is refused."""
    hooks = tuple(given) if isinstance(given, list | tuple) else (given,)
    for hook in hooks:
        if isinstance(hook, type):
            raise InvalidInput(f'Agent "{agent}" needs {hook.__name__}() among its hooks, with brackets.')
        methods = [name for name in dir(hook) if name.startswith("on_") and callable(getattr(hook, name))]
        for name in set(methods) - set(EVENTS):
            raise InvalidInput(f'A hook of agent "{agent}" has the method "{name}". {suggest(name, EVENTS)}')
        if not methods:
            raise InvalidInput(f'A hook of agent "{agent}" has none of the methods {", ".join(EVENTS)}.')
    return hooks
