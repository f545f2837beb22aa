"""Which runs use a folder, and whether the machine that has it is alive."""

import secrets

import sqlalchemy as sa

from outlast.base.text import digest

from .database import insert_new, storable
from .schema import hosts, workspaces


def note_use(connection: sa.Connection, run_id: str, host: str | None, folder: str) -> None:
    insert_new(connection, workspaces, [{"run_id": run_id, "folder": digest(host or "", folder)}])


def used_by_others(connection: sa.Connection, run_id: str, host: str | None, folder: str) -> bool:
    others = sa.exists().where(
        workspaces.c.folder == digest(host or "", folder), workspaces.c.run_id != run_id
    )
    return bool(connection.scalar(others.select()))


def beat(connection: sa.Connection, queue: str) -> None:
    """A watcher looks only for a change, so no two clocks need agree."""
    insert_new(connection, hosts, [{"queue": storable(queue), "beat": ""}])
    connection.execute(hosts.update().filter_by(queue=storable(queue)).values(beat=secrets.token_hex(8)))


def last_beat(connection: sa.Connection, queue: str) -> str | None:
    return connection.scalars(sa.select(hosts.c.beat).filter_by(queue=storable(queue))).first()
