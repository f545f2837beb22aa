"""Content that is too large for where it is used, kept by its digest."""

import hashlib
from datetime import UTC, datetime

import sqlalchemy as sa

from . import codec
from .database import insert_new, storable
from .schema import blobs


def put_blob(connection: sa.Connection, run_id: str, text: str) -> str:
    key = hashlib.sha256(data := codec.encode_text(text)).hexdigest()
    row = {"run_id": storable(run_id), "digest": key, "stored_at": datetime.now(UTC), "data": data}
    insert_new(connection, blobs, [row])
    return key


def get_blob(connection: sa.Connection, run_id: str, key: str) -> str | None:
    return None if (data := _data(connection, run_id, key)) is None else codec.decode_text(data)


def blob_is_whole(connection: sa.Connection, run_id: str, key: str) -> bool:
    data = _data(connection, run_id, key)
    return isinstance(data, bytes) and hashlib.sha256(data).hexdigest() == key


def _data(connection: sa.Connection, run_id: str, key: str) -> bytes | None:
    return connection.scalars(sa.select(blobs.c.data).filter_by(run_id=run_id, digest=key)).first()
