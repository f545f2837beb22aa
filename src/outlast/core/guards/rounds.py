"""What the guards are given of a round (a turn's calls with their results), and what they give back."""

from typing import NamedTuple

from outlast.base.records import Record
from outlast.core.protocol.outcomes import StopCause


class Seen(NamedTuple):
    """One call. `arguments`, `target` and `result` are digests, and `label` names the target to the model."""

    tool: str
    arguments: str
    target: str
    label: str
    result: str
    ran: bool = True
    failed: bool = False
    command: bool = False


class Finding(Record):
    """What a guard tells the model. One with a `cause` stops the run instead."""

    guard: str
    text: str
    count: int
    cause: StopCause | None = None


Round = tuple[Seen, ...]
