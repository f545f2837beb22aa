"""What the loop needs from a model. A provider of your own implements `Model`."""

from datetime import timedelta
from typing import Literal, Protocol, runtime_checkable

from outlast.core.context.messages import Prompt, Reply
from outlast.core.spending.usage import Prices, Usage

ErrorKind = Literal[
    "auth",
    "billing",
    "bad_request",
    "not_found",
    "context_overflow",
    "too_large",
    "rate_limit",
    "overloaded",
    "server",
    "connection",
]
TRANSIENT: frozenset[ErrorKind] = frozenset({"rate_limit", "overloaded", "server", "connection"})


class ModelError(Exception):
    """A failed model call. Temporal retries the transient ones; a provider never repeats a request.

    `window` is the context window, where an overflow error states it.
    """

    def __init__(
        self,
        kind: ErrorKind,
        message: str,
        *,
        transient: bool | None = None,
        retry_after: timedelta | None = None,
        window: int | None = None,
    ) -> None:
        super().__init__(message)
        self.kind = kind
        self.transient = kind in TRANSIENT if transient is None else transient
        self.retry_after = retry_after
        self.window = window


class Stream(Protocol):
    """Where a model reports a reply as it arrives. What it has reported survives a cut or a cancel."""

    def begin(self) -> None:
        """The provider has begun to generate, so the call may be billed even if it now fails."""

    def text(self, delta: str) -> None:
        """More of the answer's text. Reasoning is left out."""

    def usage(self, so_far: Usage) -> None:
        """The usage reported so far, in all."""


@runtime_checkable
class Model(Protocol):
    @property
    def name(self) -> str:
        """`provider:name`, as recorded with each call."""

    @property
    def context_window(self) -> int | None:
        """In tokens, or None when unknown."""

    def prices(self, input_tokens: int) -> Prices | None:
        """The prices for a prompt of this size, or None when unknown."""

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        """Make one request, or raise `ModelError`. Cancelling the task closes the connection."""


def is_model(value: object) -> bool:
    # Not `isinstance`, which would read the properties and so load the price list.
    return all(hasattr(type(value), method) for method in ("complete", "prices"))
