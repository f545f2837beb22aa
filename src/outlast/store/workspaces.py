"""Which runs use a folder."""

import sqlalchemy as sa

from outlast.base.text import digest

from .database import insert_new
from .schema import workspaces


def note_use(connection: sa.Connection, run_id: str, host: str | None, folder: str) -> None:
    insert_new(connection, workspaces, [{"run_id": run_id, "folder": digest(host or "", folder)}])


def used_by_others(connection: sa.Connection, run_id: str, host: str | None, folder: str) -> bool:
    others = sa.exists().where(
        workspaces.c.folder == digest(host or "", folder), workspaces.c.run_id != run_id
    )
    return bool(connection.scalar(others.select()))
