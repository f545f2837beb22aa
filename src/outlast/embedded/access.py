"""The files that say who may use the embedded server. Only the data folder's owner can read them."""

import hashlib
import os
import secrets
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from temporalio.api.common.v1 import Payload

_DIGEST = 16


class Access:
    """The server's key, whether the server is open, and the plain payloads that it took while it was.

    A workflow replays those payloads, so they stay valid, each for the workflow that had it.
    """

    def __init__(self, folder: Path) -> None:
        self._key, self._open, self._plain = folder / "key", folder / "open", folder / "plain"
        self._admitted: set[bytes] = set()
        self._read = 0

    @property
    def has_key(self) -> bool:
        return self._key.exists()

    @cached_property
    def key(self) -> bytes:
        return self._key.read_bytes()

    def make_key(self) -> None:
        _append(draft := self._key.with_suffix(f".{secrets.token_hex(4)}"), secrets.token_bytes(32))
        draft.replace(self._key)

    @property
    def is_open(self) -> bool:
        return self._open.exists()

    def set_open(self, wanted: bool) -> None:
        if wanted:
            self._open.touch(mode=0o600)
        else:
            self._open.unlink(missing_ok=True)

    def admit(self, scope: str, payloads: Iterable["Payload"]) -> None:
        if new := {_digest(scope, each) for each in payloads} - self._admitted:
            _append(self._plain, b"".join(new))
            self._admitted |= new

    def admits(self, scope: str, payload: "Payload") -> bool:
        if (digest := _digest(scope, payload)) not in self._admitted and self._plain.exists():
            with self._plain.open("rb") as file:
                file.seek(self._read)
                while len(added := file.read(_DIGEST)) == _DIGEST:
                    self._admitted.add(added)
                    self._read += _DIGEST
        return digest in self._admitted


def _digest(scope: str, payload: "Payload") -> bytes:
    parts = (scope.encode(), payload.metadata.get("encoding", b""), payload.data)
    return hashlib.sha256(b"".join(hashlib.sha256(part).digest() for part in parts)).digest()[:_DIGEST]


def _append(path: Path, data: bytes) -> None:
    with os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600), "ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
