"""Content that is too large for where it is used, kept by its digest."""

import hashlib
from datetime import UTC, datetime

import sqlalchemy as sa

from outlast.base.text import digest

from .database import insert_new, storable
from .schema import parcels

BLOB_KEY = "$parcel"


def put_blob(connection: sa.Connection, run_id: str, text: str) -> str:
    key = digest(text)
    row = {"run_id": storable(run_id), "digest": key, "stored_at": datetime.now(UTC), "data": text.encode()}
    insert_new(connection, parcels, [row])
    return key


def get_blob(connection: sa.Connection, run_id: str, key: str) -> str | None:
    return None if (data := _data(connection, run_id, key)) is None else data.decode()


def blob_is_whole(connection: sa.Connection, run_id: str, key: str) -> bool:
    return (
        isinstance(data := _data(connection, run_id, key), bytes) and hashlib.sha256(data).hexdigest() == key
    )


def _data(connection: sa.Connection, run_id: str, key: str) -> bytes | None:
    data: bytes | None = connection.scalar(sa.select(parcels.c.data).filter_by(run_id=run_id, digest=key))
    return data
