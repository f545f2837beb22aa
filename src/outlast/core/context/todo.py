"""The list of steps that a model keeps for itself."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field

from outlast.base.records import Record

TODO_TOOL = "todo"
_BOXES = {"pending": "[ ]", "in_progress": "[>]", "done": "[x]"}


class TodoStep(Record):
    text: str = Field(min_length=1, max_length=500)
    status: Literal["pending", "in_progress", "done"] = "pending"


def show_todo(steps: Iterable[TodoStep]) -> str:
    return "\n".join(f"{_BOXES[step.status]} {step.text}" for step in steps) or "The list is empty."
