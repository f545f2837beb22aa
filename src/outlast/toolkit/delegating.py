"""The tools through which a model hands a task to a sub-agent, or its whole run to another agent."""

from dataclasses import dataclass
from typing import Any

from .people import Text
from .tool import Tool, tool, valid_name


@dataclass(frozen=True, slots=True)
class Delegation:
    """It is `screened` when an `on_result` hook must see the answer."""

    agent: str
    task: str
    screened: bool = False


@dataclass(frozen=True, slots=True)
class Handoff:
    agent: str


def delegate_to(name: str, description: str) -> Tool[..., Any]:
    """It counts as a read: all that the sub-agent does is judged by the policy of the runs above it."""

    async def delegate(task: Text) -> Delegation:
        return Delegation(name, task)

    delegate.__doc__ = (
        f"Hand a task to the agent {name} and get its answer. It sees only the task, so give it all that it "
        f"needs. Several can work at once. {description}"
    )
    made = tool(delegate, name=valid_name(name), read_only=True, private=False)
    return made.replace(delegates=True)


def hand_off_to(name: str, description: str) -> Tool[..., Any]:
    async def hand_off() -> Handoff:
        return Handoff(name)

    hand_off.__doc__ = (
        f"Hand the conversation over to the agent {name}, which reads all of it and goes on in your place. "
        f"{description}"
    )
    return tool(hand_off, name=valid_name(f"transfer_to_{name}")[:64], read_only=True, private=False)
