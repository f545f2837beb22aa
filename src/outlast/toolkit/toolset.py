"""Tools that are known only once a worker has connected to something."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

from .tool import Tool


class Toolset(ABC):
    """An item for an agent's `tools`. A worker lists its tools when a run first needs them."""

    name: str

    @abstractmethod
    async def tools(self) -> Sequence[Tool[..., Any]]:
        """Raises `ToolError`, within a time limit of its own, when they cannot be listed."""

    @abstractmethod
    async def aclose(self) -> None:
        """The worker is stopping. Another may use the toolset afterwards."""
