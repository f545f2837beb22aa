"""A tool's parameters: the schema that the model sees, and the validation of what it sends."""

from collections.abc import Callable
from typing import Any, Protocol

from pydantic import JsonValue


class Signature(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> dict[str, JsonValue]:
        """The JSON schema of the arguments."""

    @property
    def contexts(self) -> tuple[str, ...]:
        """The parameters that receive the `ToolContext`."""

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        """The arguments as the function takes them, defaults included, or `InvalidInput` with the cause."""
