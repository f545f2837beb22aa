"""A request that can be decided."""

from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from pydantic import PrivateAttr

from outlast.core.policy.rules import Rule
from outlast.core.protocol.requests import Choice, Request
from outlast.core.protocol.signals import Ack, DecisionDetails

from .connection import Connection

Roles = Iterable[str] | None


class OpenRequest(Request):
    """Each decision returns an `Ack`, which says whether it won. The first one does.

    Where the request `needs` named approvers, give the decider's name in `by` and what they are in `roles`.
    """

    _connection: Connection = PrivateAttr()

    @classmethod
    def of(cls, connection: Connection, request: Request) -> "OpenRequest":
        bound = cls.model_construct(**vars(request))
        bound._connection = connection
        return bound

    @property
    def id(self) -> str:
        return self.request_id

    async def decide(self, choice: Choice, **details: Unpack[DecisionDetails]) -> Ack:
        return await self._connection.decide(self.run_id, self.request_id, choice, details)

    async def approve(
        self,
        *,
        by: str | None = None,
        roles: Roles = None,
        reason: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        remember: Iterable[str | Rule] | None = None,
    ) -> Ack:
        """`arguments` replaces the model's. `remember` has rules to allow for the rest of the run."""
        return await self.decide(
            "approve", by=by, roles=roles, reason=reason, arguments=arguments, remember=remember
        )

    async def deny(self, reason: str | None = None, *, by: str | None = None, roles: Roles = None) -> Ack:
        return await self.decide("deny", by=by, roles=roles, reason=reason)

    async def answer(self, text: str, *, by: str | None = None) -> Ack:
        return await self.decide("answer", by=by, text=text)

    async def revise(self, text: str, *, by: str | None = None, roles: Roles = None) -> Ack:
        """Send a plan back with what should change."""
        return await self.decide("revise", by=by, roles=roles, text=text)

    async def retry(self, *, by: str | None = None, roles: Roles = None, reason: str | None = None) -> Ack:
        """Run an interrupted call again, with the same idempotency key."""
        return await self.decide("retry", by=by, roles=roles, reason=reason)

    async def completed(self, text: str | None = None, *, by: str | None = None, roles: Roles = None) -> Ack:
        """Say that an interrupted call took effect. The model gets `text` as its result."""
        return await self.decide("completed", by=by, roles=roles, text=text)

    async def abort(self, reason: str | None = None, *, by: str | None = None, roles: Roles = None) -> Ack:
        """Give up on an interrupted call. The run goes on without it."""
        return await self.decide("abort", by=by, roles=roles, reason=reason)
