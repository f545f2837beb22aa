"""A span as plain data, and its ids, which every worker works out alike."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel, Field

from outlast.base.text import digest

Attributes = dict[str, str | bool | int | float | list[str] | None]
Operation = Literal["invoke_agent", "chat", "execute_tool", "wait", "check"]


class Event(BaseModel):
    name: str
    at: datetime
    attributes: Attributes


class Span(BaseModel):
    """`content` has the attributes that may quote a person, a model or a tool, and `message` is the error's.

    An attribute that is None is unknown, and is not sent.
    """

    id: str
    parent: str | None
    operation: Operation
    subject: str = ""
    start: datetime
    end: datetime
    attributes: Attributes = Field(default_factory=dict)
    content: Attributes = Field(default_factory=dict)
    events: list[Event] = Field(default_factory=list)
    error: str | None = None
    message: str | None = None

    @property
    def name(self) -> str:
        return f"{self.operation} {self.subject}".strip()


def known(attributes: Attributes) -> dict[str, str | bool | int | float | list[str]]:
    return {name: value for name, value in attributes.items() if value is not None}


def span_id(trace_id: str, run_id: str, seq: int) -> str:
    """Of the span that an entry opens."""
    return digest(trace_id, run_id, str(seq))[:16]


def call_span_id(trace_id: str, run_id: str, segment: int, call: int) -> str:
    """A call goes by its number, which its retries share. One that outlasts a segment has a span in each."""
    return digest(trace_id, run_id, str(segment), str(call))[:16]
