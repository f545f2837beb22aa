"""The steps at which a test can kill its worker."""

from dataclasses import dataclass
from typing import Any, Literal

from outlast.base.errors import InvalidInput

from .scripted import tool_name

Moment = Literal["before_tool", "after_tool", "during_model_call", "while_waiting"]


@dataclass(frozen=True)
class Crash:
    """The `n`th time that any worker of the test comes to a moment. A repeated attempt counts again."""

    moment: Moment
    n: int = 1
    tool: str = ""

    def __post_init__(self) -> None:
        if type(self.n) is not int or self.n < 1:
            raise InvalidInput(f"{self.moment} counts from 1, so it cannot take {self.n!r}.")

    def __str__(self) -> str:
        return f'{self.moment}("{self.tool}", {self.n})' if self.tool else f"{self.moment}({self.n})"


def before_tool(tool: Any, n: int = 1) -> Crash:
    """The call is on record as dispatched, and its function has not begun."""
    return Crash("before_tool", n, tool_name(tool))


def after_tool(tool: Any, n: int = 1) -> Crash:
    """The function has had its effect, and its result is not on record."""
    return Crash("after_tool", n, tool_name(tool))


def during_model_call(n: int = 1) -> Crash:
    """The model has begun to reply, and the reply is not on record."""
    return Crash("during_model_call", n)


def while_waiting(n: int = 1) -> Crash:
    """A request is open, or a tool sleeps. The decider sees the request once the worker is replaced."""
    return Crash("while_waiting", n)
