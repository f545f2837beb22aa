"""Content that is too large for where it is used, kept by its digest."""

import sqlalchemy as sa

from outlast.core.text import digest

from .database import insert_new
from .schema import parcels

PARCEL = "$parcel"


def put_parcel(connection: sa.Connection, run_id: str, text: str) -> str:
    key = digest(text)
    insert_new(connection, parcels, [{"run_id": run_id, "digest": key, "data": text.encode()}])
    return key


def get_parcel(connection: sa.Connection, run_id: str, key: str) -> str | None:
    data = connection.scalar(
        sa.select(parcels.c.data).where(parcels.c.run_id == run_id, parcels.c.digest == key)
    )
    return None if data is None else data.decode()
