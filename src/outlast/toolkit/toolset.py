"""Tools that are known only once a worker has connected to something."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any

from .tool import Tool


class Toolset(ABC):
    """An item for an agent's `tools`, such as an MCP server. Subclass it to offer a catalogue of your own.

    A worker lists its tools when a run first needs them, and keeps the list until it closes the toolset.

    Attributes:
        name: What errors call it.
    """

    name: str

    @property
    def key(self) -> Hashable:
        """Of the toolsets of one class that `tools` functions return, those with equal keys are used as one.

        So a key must cover the credentials. Unset: each instance is used by itself.
        """
        return self

    @abstractmethod
    async def tools(self) -> Sequence[Tool[..., Any]]:
        """Raises `ToolError`, within a time limit of its own, when they cannot be listed."""

    @abstractmethod
    async def aclose(self) -> None:
        """The worker is stopping, or has no more use for it. Its tools may be listed again afterwards."""
