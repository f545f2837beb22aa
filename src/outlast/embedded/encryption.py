"""Closing the embedded server, which has no authentication, to those who cannot read its key.

Payloads are encrypted for a scope: one workflow, its activities, or a schedule's workflows. Any other payload
is refused. A codec that raised would fail the workflow task for ever, so this one leaves a mark instead,
and the payload converter raises when that one payload is used.

A workflow's payload also says when it was encrypted, by which a run tells a copy from a new one.
"""

import contextlib
import copy
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Self

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from temporalio.api.common.v1 import Payload
from temporalio.api.failure.v1 import Failure
from temporalio.client import (
    CreateScheduleInput,
    Interceptor,
    OutboundInterceptor,
    ScheduleHandle,
    UpdateScheduleInput,
)
from temporalio.converter import (
    ActivitySerializationContext,
    DataConverter,
    DefaultFailureConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
    PayloadConverter,
    SerializationContext,
    WithSerializationContext,
)
from temporalio.exceptions import ApplicationError

from outlast.base.errors import OutlastError
from outlast.core.protocol.signals import SENT_AT

from .access import Access
from .converter import ExplainingConverter, UsersCodec

REFUSAL = (
    "The embedded server is closed: it takes only payloads that are encrypted with the key in Outlast's "
    "data folder. Use the `outlast` command, or run `outlast worker --open` to allow plain Temporal clients."
)

_ENCRYPTED, _REFUSED = b"binary/outlast", b"outlast/refused"
_NONCE = 12
# What Temporal adds to the id of a workflow that a schedule starts.
_FIRING = re.compile(r"-\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ$")
_scheduling = ContextVar("scheduling", default=False)


class Refused(ApplicationError, OutlastError):
    """It fails a workflow or an update, where any other error would fail only the workflow task."""

    def __init__(self) -> None:
        super().__init__(REFUSAL, type="closed_server", non_retryable=True)


def client_options(access: Access) -> dict[str, Any]:
    """What `Client.connect` needs for the embedded server."""

    class Failures(DefaultFailureConverterWithEncodedAttributes):
        """Messages and stack traces go through the codec, except for a refusal, which is for anyone."""

        def to_failure(
            self, exception: BaseException, payload_converter: PayloadConverter, failure: Failure
        ) -> None:
            if isinstance(exception, Refused):
                DefaultFailureConverter.default.to_failure(Refused(), payload_converter, failure)
            elif access.is_open:
                DefaultFailureConverter.default.to_failure(exception, payload_converter, failure)
            else:
                super().to_failure(exception, payload_converter, failure)

    converter = DataConverter(_RefusingConverter, EncryptingCodec(access), Failures)
    return {"data_converter": converter, "interceptors": [_Schedules()]}


class EncryptingCodec(PayloadCodec, WithSerializationContext):
    def __init__(self, access: Access) -> None:
        self.access, self._cipher, self._users = access, AESGCM(access.key), UsersCodec()
        self._kind = self._workflow_id = ""

    @property
    def refusal(self) -> str | None:
        """Why a signal with no payload, which no codec sees, does not count. Activities look for this."""
        return None if self.access.is_open else REFUSAL

    def with_context(self, context: SerializationContext) -> Self:
        bound = copy.copy(self)
        bound._users = self._users.with_context(context)
        bound._kind = "activity" if isinstance(context, ActivitySerializationContext) else "workflow"
        bound._workflow_id = getattr(context, "workflow_id", None) or ""
        return bound

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        payloads, scope = await self._users.encode(payloads), self._scopes()[0]
        # No client reads what activities are given, and each plain payload has to be remembered.
        if self._kind == "workflow" and self.access.is_open:
            self.access.admit(scope, payloads)
            return payloads
        sent_at = b"%d" % time.time_ns() if self._kind == "workflow" else b""
        return [self._encrypt(scope, sent_at, each) for each in payloads]

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        opened = [self._decrypt(each) for each in payloads]
        if any(each is None for each in opened):
            return [Payload(metadata={"encoding": _REFUSED}) for _ in payloads]
        decoded = await self._users.decode([each for each in opened if each is not None])
        if decoded and self._kind == "workflow":
            # Nothing vouches for the metadata of a plain payload.
            sent = payloads[0].metadata
            decoded[0].metadata[SENT_AT] = (
                sent.get(SENT_AT, b"") if sent.get("encoding") == _ENCRYPTED else b""
            )
        return decoded

    def _scopes(self) -> list[str]:
        """The scope that is written here, and then the others that may be read."""
        if _scheduling.get():
            return [f"schedule:{self._workflow_id}"]
        scopes = [f"{self._kind}:{self._workflow_id}"]
        if self._kind == "activity":
            # A heartbeat or result that is sent with a task token has no context.
            scopes.append(":")
        elif firing := _FIRING.search(self._workflow_id):
            scopes.append(f"schedule:{self._workflow_id[: firing.start()]}")
        return scopes

    def _encrypt(self, scope: str, sent_at: bytes, payload: Payload) -> Payload:
        nonce = os.urandom(_NONCE)
        data = nonce + self._cipher.encrypt(nonce, payload.SerializeToString(), sent_at + scope.encode())
        return Payload(metadata={"encoding": _ENCRYPTED} | ({SENT_AT: sent_at} if sent_at else {}), data=data)

    def _decrypt(self, payload: Payload) -> Payload | None:
        scopes, data = self._scopes(), payload.data
        if payload.metadata.get("encoding") == _ENCRYPTED:
            # With only digits, no part of a scope can pass for the time.
            if (sent_at := payload.metadata.get(SENT_AT, b"")) and not sent_at.isdigit():
                return None
            for scope in scopes:
                with contextlib.suppress(InvalidTag, ValueError):
                    return Payload.FromString(
                        self._cipher.decrypt(data[:_NONCE], data[_NONCE:], sent_at + scope.encode())
                    )
            return None
        if any(self.access.admits(scope, payload) for scope in scopes):
            return payload
        if not self.access.is_open:
            return None
        self.access.admit(scopes[0], [payload])
        return payload


class _RefusingConverter(ExplainingConverter):
    def unknown(self, encoding: bytes) -> Exception:
        return Refused() if encoding == _REFUSED else super().unknown(encoding)


class _Schedules(Interceptor):
    """A schedule's input has the same context as a workflow's, but must serve workflows with other ids."""

    def intercept_client(self, next: OutboundInterceptor) -> OutboundInterceptor:
        return _Scheduling(next)


class _Scheduling(OutboundInterceptor):
    async def create_schedule(self, input: CreateScheduleInput) -> ScheduleHandle:
        with _for_schedule():
            return await super().create_schedule(input)

    async def update_schedule(self, input: UpdateScheduleInput) -> None:
        with _for_schedule():
            await super().update_schedule(input)


@contextlib.contextmanager
def _for_schedule() -> Iterator[None]:
    token = _scheduling.set(True)
    try:
        yield
    finally:
        _scheduling.reset(token)
