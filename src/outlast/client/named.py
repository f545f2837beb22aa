"""What a client needs of an agent. It loads no agent code itself."""

from functools import cached_property
from typing import Any, Protocol

from typing_extensions import TypeForm, TypeVar

_Answered = TypeVar("_Answered", default=Any, covariant=True)


class Named(Protocol[_Answered]):
    """An `Agent`, as far as a client needs one."""

    @property
    def name(self) -> str: ...

    @property
    def output(self) -> TypeForm[_Answered] | None: ...

    @cached_property
    def overrides(self) -> tuple[str, ...]: ...

    @cached_property
    def hook_events(self) -> frozenset[str]: ...

    def differences(self, other: Any) -> list[str]: ...
