"""A machine's or a call's signs of life. A watcher looks only for a change, so no clocks need agree."""

from collections.abc import Mapping

import sqlalchemy as sa

from .database import insert_new, storable
from .schema import hosts


def set_beats(connection: sa.Connection, beats: Mapping[str, str | None]) -> None:
    """None removes one."""
    connection.execute(hosts.delete().where(hosts.c.queue.in_(map(storable, beats))))
    rows = [{"queue": storable(name), "beat": beat} for name, beat in beats.items() if beat]
    insert_new(connection, hosts, rows)


def last_beat(connection: sa.Connection, name: str) -> str | None:
    return connection.scalars(sa.select(hosts.c.beat).filter_by(queue=storable(name))).first()
