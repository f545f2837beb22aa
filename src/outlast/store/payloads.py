"""What a caller sends that is too large for Temporal's history. It waits for the worker in the store.

Images and PDFs go first. Text follows only if it must, since no hook has seen it yet.
"""

import json
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import sqlalchemy as sa

from outlast.base.errors import InvalidInput
from outlast.base.media import PDF

from . import codec
from .blobs import get_blob, put_blob
from .schema import blobs

INLINE = 64 * 1024
_KEY = "$parcel"


def key_of(value: object) -> str | None:
    key = value.get(_KEY) if isinstance(value, dict) else None
    return key if isinstance(key, str) and key.isalnum() else None


def is_packed(payload: object) -> bool:
    return any(map(key_of, (payload, *(file.get("data") for file in _files(payload)))))


def pack(connection: sa.Connection, run_id: str, payload: dict[str, Any]) -> dict[str, Any]:
    rest = _without_files(connection, run_id, payload)
    return rest if len(text := json.dumps(rest)) <= INLINE else {_KEY: put_blob(connection, run_id, text)}


def unpack(connection: sa.Connection, run_id: str, payload: object) -> object:
    def load(key: str) -> str:
        if (text := get_blob(connection, run_id, key)) is None:
            raise InvalidInput(
                "The payload is in another store than the worker's. Give both one OUTLAST_STORE."
            )
        return text

    whole = json.loads(load(key)) if (key := key_of(payload)) else deepcopy(payload)
    for file in _files(whole):
        if key := key_of(file.get("data")):
            file["data"] = load(key)
    return whole


def replace(connection: sa.Connection, run_id: str, key: str, payload: dict[str, Any]) -> None:
    """Nothing checks the digest of a payload, so it keeps its key."""
    data = codec.encode_text(json.dumps(_without_files(connection, run_id, payload)))
    connection.execute(blobs.update().filter_by(run_id=run_id, digest=key).values(data=data))


def _without_files(connection: sa.Connection, run_id: str, payload: dict[str, Any]) -> dict[str, Any]:
    for file in _files(rest := deepcopy(payload)):
        if str(file.get("media_type")).startswith(("image/", PDF)):
            file["data"] = {_KEY: put_blob(connection, run_id, file["data"])}
    return rest


def _files(value: object) -> Iterator[dict[str, Any]]:
    """Those of a run's input, of the input in a message, and of imported messages."""
    if isinstance(value, dict):
        if "data" in value:
            yield value
        for name in ("input", "history", "images", "attachments"):
            yield from _files(value.get(name))
    elif isinstance(value, list):
        for each in value:
            yield from _files(each)
