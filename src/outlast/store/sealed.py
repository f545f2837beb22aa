"""Columns of content, which are encrypted when the store has a key and read alike either way."""

import base64
import contextlib
from typing import Protocol

import sqlalchemy as sa

# No UTF-8 has this byte. Plain text that happens to begin with the other mark is stored with it twice.
_BYTES_MARK, _TEXT_MARK = b"\xff", "\x02"
_ATTRIBUTE = "outlast_cipher"


class Cipher(Protocol):
    active: bool

    def encrypt(self, data: bytes) -> bytes: ...

    def decrypt(self, sealed: bytes) -> bytes | None: ...

    def search_keys(self) -> dict[str, bytes]: ...


def attach(engine: sa.Engine, cipher: Cipher) -> None:
    """Each engine has a dialect of its own, and that is all that a column's type is told about it."""
    vars(engine.dialect)[_ATTRIBUTE] = cipher


def _cipher(dialect: sa.Dialect) -> Cipher:
    cipher: Cipher = getattr(dialect, _ATTRIBUTE)
    return cipher


def _writer(dialect: sa.Dialect) -> Cipher | None:
    return cipher if (cipher := _cipher(dialect)).active else None


def search_keys(connection: sa.Connection) -> dict[str, bytes]:
    """The store has none unless it is encrypted."""
    return _cipher(connection.dialect).search_keys()


class SealedText(sa.TypeDecorator[str]):
    """A value that was tampered with is read as it is stored, so that `verify` can say where it is."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if value and (cipher := _writer(dialect)):
            return _TEXT_MARK + base64.b64encode(cipher.encrypt(value.encode())).decode()
        return _TEXT_MARK + value if value and value[0] == _TEXT_MARK else value

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> str | None:
        if not value or value[0] != _TEXT_MARK:
            return value
        if value[1:2] == _TEXT_MARK:
            return value[1:]
        with contextlib.suppress(ValueError):
            if plain := _cipher(dialect).decrypt(base64.b64decode(value[1:], validate=True)):
                return plain.decode()
        return value


class SealedBytes(sa.TypeDecorator[bytes]):
    """It holds UTF-8 or zlib's format, and neither begins with the mark."""

    impl = sa.LargeBinary
    cache_ok = True

    def process_bind_param(self, value: bytes | None, dialect: sa.Dialect) -> bytes | None:
        return _BYTES_MARK + cipher.encrypt(value) if value and (cipher := _writer(dialect)) else value

    def process_result_value(self, value: bytes | None, dialect: sa.Dialect) -> bytes | None:
        return _cipher(dialect).decrypt(value[1:]) or value if value and value[:1] == _BYTES_MARK else value
