"""What a caller sends through the store, because it is large or because a hook has yet to see it.

Temporal's history gets a reference. A *sealed* payload is encrypted with a key of its own, which only that
reference has, so neither the store nor the history alone can show it. Once the hooks have seen a payload,
what they leave takes its place.
"""

import json
import secrets
from collections.abc import Iterator
from copy import deepcopy
from typing import Any, NamedTuple

import sqlalchemy as sa

from outlast.base.errors import InvalidInput
from outlast.base.media import PDF
from outlast.base.records import InputModel

from . import codec
from .blobs import get_blob, put_blob
from .keys import decrypt_text, encrypt_text
from .schema import blobs

INLINE = 64 * 1024
_KEY, _SEAL, _SENDER, _SCREENED = "$parcel", "$seal", "$sender", "$screened"


class OtherStore(InvalidInput):
    def __init__(self) -> None:
        super().__init__("The payload is in another store than the worker's. Give both one OUTLAST_STORE.")


class Unpacked(NamedTuple):
    """It is `screened` if it is what the hooks left. `blocked` is then their reason, if they left nothing."""

    value: object
    screened: bool = False
    blocked: str | None = None


def as_json(given: InputModel) -> dict[str, Any]:
    return given.model_dump(mode="json", exclude_unset=True)


def key_of(value: object) -> str | None:
    key = value.get(_KEY) if isinstance(value, dict) else None
    return key if isinstance(key, str) and key.isalnum() else None


def is_packed(payload: object) -> bool:
    return any(map(key_of, (payload, *(file.get("data") for file in _files(payload)))))


def is_sealed(payload: object) -> bool:
    return isinstance(payload, dict) and _SEAL in payload


def as_message(sealed: dict[str, Any], sender: InputModel) -> dict[str, Any]:
    """A `steer` that shares a run's sealed input. Whichever of the two is read first screens both."""
    return {**sealed, _SENDER: as_json(sender)}


def pack(connection: sa.Connection, run_id: str, payload: dict[str, Any], *, seal: bool) -> dict[str, Any]:
    text = json.dumps(rest := _without_files(connection, run_id, payload))
    if seal:
        secret = secrets.token_bytes(32)
        return {_KEY: put_blob(connection, run_id, encrypt_text(secret, text)), _SEAL: secret.hex()}
    return rest if len(text) <= INLINE else {_KEY: put_blob(connection, run_id, text)}


def unpack(connection: sa.Connection, run_id: str, payload: Any) -> Unpacked:
    def load(key: str) -> str:
        if (text := get_blob(connection, run_id, key)) is None:
            raise OtherStore
        return text

    whole, screened = deepcopy(payload), None
    if key := key_of(payload):
        try:
            text = decrypt_text(bytes.fromhex(payload[_SEAL]), load(key)) if is_sealed(payload) else load(key)
            screened = (whole := json.loads(text or "")).pop(_SCREENED, None)
            if _SENDER in payload:
                said = {"text": whole["task"], "message_id": whole["message_id"]}
                whole = {**payload[_SENDER], **said, "input": {**whole, "history": []}}
        except OtherStore:
            raise
        except (ValueError, TypeError, KeyError, AttributeError):
            raise InvalidInput("The payload does not fit what the store has for it.") from None
    for file in _files(whole):
        if key := key_of(file.get("data")):
            file["data"] = load(key)
    return Unpacked(whole, True, screened["blocked"]) if screened else Unpacked(whole)


def replace(
    connection: sa.Connection, run_id: str, payload: Any, left: dict[str, Any], blocked: str | None
) -> None:
    """Nothing checks the digest of a payload, so it keeps its key."""
    left = _without_files(connection, run_id, left["input"] if _SENDER in payload else left)
    text = json.dumps({**left, _SCREENED: {"blocked": blocked}})
    data = codec.encode_text(
        encrypt_text(bytes.fromhex(payload[_SEAL]), text) if is_sealed(payload) else text
    )
    connection.execute(blobs.update().filter_by(run_id=run_id, digest=payload[_KEY]).values(data=data))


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
