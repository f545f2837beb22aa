"""The stored form of a run's content: entries, requests, step results, blobs and deltas.

All of it is written and read through this module. Hashes cover this form, which a fork copies as it is.
Encryption is a layer below, in the types of the columns.
"""

from typing import TypeVar

from outlast.base.records import Record
from outlast.core.log import entries as e

M = TypeVar("M", bound=Record)


def encode(record: Record, *, defaults: bool = True) -> str:
    """Without `defaults`, the fields that have their default value are left out."""
    return record.model_dump_json(exclude_defaults=not defaults)


def decode_json(stored: str) -> str:
    """The JSON that `encode` stored, with any keys that only a later release knows."""
    return stored


def decode(kind: type[M], stored: str) -> M:
    return kind.from_stored(decode_json(stored))


def decode_entry(stored: str) -> e.Entry:
    return e.read_entry(decode_json(stored))


def encode_text(text: str) -> bytes:
    return text.encode()


def decode_text(stored: bytes) -> str:
    return stored.decode()
