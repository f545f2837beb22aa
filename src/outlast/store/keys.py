"""Encrypting what the store holds.

Content is encrypted with the store's own data keys, which are kept in it, wrapped by each of the user's keys.
So the user's keys rotate without rewriting any content. Hashes cover the plain text, and never change.
"""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

import sqlalchemy as sa

from outlast.base.errors import InvalidInput

from .backends import Backend
from .errors import StoreKeyError
from .schema import data_keys, identity

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_SHORTEST = 16
_ID, _NONCE = 8, 12


class Keyring:
    """The data keys that the user's keys open. It is `active` if the user gave any."""

    def __init__(self, backend: Backend, given: Sequence[str | bytes]) -> None:
        self._backend, self.active = backend, bool(given)
        self._given = [key.strip().encode() if isinstance(key, str) else key for key in given]
        if any(len(key) < _SHORTEST for key in self._given):
            raise InvalidInput(
                f"A store key needs at least {_SHORTEST} characters. Try `openssl rand -hex 32`."
            )
        self._wrappers: dict[str, bytes] = {}
        self._keys: dict[bytes, bytes] = {}
        self._ciphers: dict[bytes, AESGCM] = {}

    def open(self) -> None:
        """Read the data keys, and record any change in the user's keys."""
        with self._backend.engine.connect() as connection:
            if self._given:
                salt = str(connection.scalar(identity.select())).encode()
                derived = (hashlib.scrypt(key, salt=salt, n=2**14, r=8, p=1) for key in self._given)
                self._wrappers = {each[32:40].hex(): each[:32] for each in derived}
            if any(self._load(connection)):
                with self._backend.migrating(connection):
                    self._rotate(connection, *self._load(connection))
                    connection.commit()
                self._load(connection)

    def encrypt(self, data: bytes) -> bytes:
        newest = next(reversed(self._ciphers))
        return newest + _encrypt(self._ciphers[newest], data)

    def decrypt(self, sealed: bytes) -> bytes | None:
        """None for what was changed after it was encrypted."""
        if sealed[:_ID] not in self._ciphers:
            # Another process may have rotated the keys.
            with self._backend.engine.connect() as connection:
                self._load(connection)
        cipher = self._ciphers.get(sealed[:_ID])
        return _decrypt(cipher, sealed[_ID:]) if cipher else None

    def search_keys(self) -> dict[str, bytes]:
        """One that is derived from each data key, by that key's id. The newest is last."""
        return {key_id.hex(): hmac.digest(key, b"search", "sha256") for key_id, key in self._keys.items()}

    def _load(self, connection: sa.Connection) -> tuple[list[str], list[str]]:
        """Returns the given keys that the store does not know yet, and the known ones to retire.

        A key is retired only by a process whose keys are all newer, so a straggler cannot drop a new one.
        Its rows stay, emptied, so that a straggler cannot bring it back either.
        """
        ever = connection.execute(data_keys.select().order_by(data_keys.c.created_at)).all()
        rows = [row for row in ever if row.wrapped]
        since = {row.wrapper: row.wrapper_since for row in rows}
        known = [since[wrapper] for wrapper in self._wrappers if wrapper in since]
        if rows and not known:
            raise StoreKeyError(given=self.active)
        self._keys = {
            bytes.fromhex(row.id): _decrypt(
                _cipher(self._wrappers[row.wrapper]), base64.b64decode(row.wrapped)
            )
            or b""
            for row in rows
            if row.wrapper in self._wrappers
        }
        if not all(self._keys.values()) or len(self._keys) < len({row.id for row in rows}):
            raise StoreKeyError(given=True)
        self._ciphers = {key_id: _cipher(key) for key_id, key in self._keys.items()}
        new = [wrapper for wrapper in self._wrappers if all(row.wrapper != wrapper for row in ever)]
        return new, [wrapper for wrapper, at in since.items() if at < min(known)]

    def _rotate(self, connection: sa.Connection, new: list[str], retired: list[str]) -> None:
        now = datetime.now(UTC)
        connection.execute(data_keys.update().where(data_keys.c.wrapper.in_(retired)).values(wrapped=""))
        rows = connection.execute(data_keys.select().where(data_keys.c.wrapped != "")).all()
        created = {bytes.fromhex(row.id): row.created_at for row in rows}
        since = {row.wrapper: row.wrapper_since for row in rows}
        # Keys that come together are given newest first.
        since |= {wrapper: now - timedelta(milliseconds=age) for age, wrapper in enumerate(new)}
        wanted = [(key_id, key, wrapper) for key_id, key in self._keys.items() for wrapper in new]
        # What is written from now on is out of a retired key's reach, even with an old copy of the store.
        if (retired or not rows) and since.keys() <= self._wrappers.keys():
            key_id, key = secrets.token_bytes(_ID), secrets.token_bytes(32)
            wanted += [(key_id, key, wrapper) for wrapper in since]
        for key_id, key, wrapper in wanted:
            wrapped = base64.b64encode(_encrypt(_cipher(self._wrappers[wrapper]), key)).decode()
            row = {"id": key_id.hex(), "wrapper": wrapper, "wrapped": wrapped}
            times = {"created_at": created.get(key_id, now), "wrapper_since": since[wrapper]}
            connection.execute(data_keys.insert(), row | times)


def encrypt_text(key: bytes, text: str) -> str:
    return base64.b64encode(_encrypt(_cipher(key), text.encode())).decode()


def decrypt_text(key: bytes, text: str) -> bytes | None:
    """None unless `encrypt_text` made the text with this key."""
    try:
        return _decrypt(_cipher(key), base64.b64decode(text))
    except ValueError:
        return None


def _cipher(key: bytes) -> "AESGCM":
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


def _encrypt(cipher: "AESGCM", data: bytes) -> bytes:
    nonce = secrets.token_bytes(_NONCE)
    return nonce + cipher.encrypt(nonce, data, None)


def _decrypt(cipher: "AESGCM", sealed: bytes) -> bytes | None:
    from cryptography.exceptions import InvalidTag

    try:
        return cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], None)
    except (InvalidTag, ValueError):
        return None
