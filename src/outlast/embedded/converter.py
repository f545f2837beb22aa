"""The data converter of the clients that Outlast makes, with the user's payload codec if there is one."""

import copy
import os
import pkgutil
from collections.abc import Sequence
from itertools import chain, repeat
from typing import Any, Self

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.converter import (
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    DefaultPayloadConverter,
    PayloadCodec,
    SerializationContext,
    WithSerializationContext,
)

from outlast.base.errors import InvalidInput, OutlastError
from outlast.base.text import clip, describe

_SETTING = "OUTLAST_PAYLOAD_CODEC"
_ADVICE = f"Set {_SETTING} to the codec that the workers use, as module:name, with the same keys."


class UnknownEncoding(OutlastError, RuntimeError):
    """A payload that no codec has decoded. The SDK's own error for that is a `RuntimeError` too."""


class ExplainingConverter(DefaultPayloadConverter):
    def from_payloads(self, payloads: Sequence[Payload], type_hints: list[type] | None = None) -> list[Any]:
        for payload, hint in zip(payloads, chain(type_hints or (), repeat(None)), strict=False):
            encoding = payload.metadata.get("encoding", b"")
            if encoding not in self.converters and hint is not RawValue:
                raise self.unknown(encoding)
        return super().from_payloads(payloads, type_hints)

    def unknown(self, encoding: bytes) -> Exception:
        name = clip(encoding.decode(errors="replace"), 80)
        return UnknownEncoding(f'Cannot decode a payload with the encoding "{name}". {_ADVICE}')


class UsersCodec(PayloadCodec, WithSerializationContext):
    """The codec that the setting names. With no setting, it changes nothing."""

    def __init__(self) -> None:
        self.name = os.environ.get(_SETTING, "").strip()
        self._codec = _load(self.name) if self.name else None

    def with_context(self, context: SerializationContext) -> Self:
        if not isinstance(self._codec, WithSerializationContext):
            return self
        bound = copy.copy(self)
        bound._codec = self._codec.with_context(context)
        return bound

    async def encode(self, payloads: Sequence[Payload]) -> list[Payload]:
        return await self._codec.encode(payloads) if self._codec else list(payloads)

    async def decode(self, payloads: Sequence[Payload]) -> list[Payload]:
        try:
            return await self._codec.decode(payloads) if self._codec else list(payloads)
        except Exception as error:
            raise OutlastError(
                f"{self.name} cannot decode a payload: {describe(error)}. {_ADVICE}"
            ) from error


def data_converter() -> DataConverter:
    """For a server of the user's own."""
    if not (codec := UsersCodec()).name:
        return DataConverter(ExplainingConverter)
    return DataConverter(ExplainingConverter, codec, DefaultFailureConverterWithEncodedAttributes)


def _load(name: str) -> PayloadCodec:
    advice = "Give module:name of a PayloadCodec, or of a class or function that makes one with no arguments."
    try:
        found = pkgutil.resolve_name(name)
        codec = found() if callable(found) else found
    except Exception as error:
        raise InvalidInput(
            f'Cannot load {_SETTING} "{name}": {describe(error)}. {advice} '
            "The module must be installed, or on PYTHONPATH."
        ) from error
    if not isinstance(codec, PayloadCodec):
        raise InvalidInput(f'{_SETTING} "{name}" gives a {type(codec).__name__}. {advice}')
    return codec
