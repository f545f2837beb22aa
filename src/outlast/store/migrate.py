"""Bringing a database up to this release's schema."""

import threading
import uuid

import sqlalchemy as sa

from outlast.base.errors import OutlastError

from . import schema
from .backends import Backend

HEAD = "0009"
VERSION_TABLE = "outlast_version"
_VERSIONS = sa.Table(VERSION_TABLE, sa.MetaData(), sa.Column("version_num", sa.String(32), primary_key=True))
# Alembic keeps the migration in hand in a global.
_ALEMBIC = threading.Lock()


def migrate(backend: Backend) -> None:
    with backend.engine.connect() as connection:
        if _version(connection) == HEAD:
            return
        with _ALEMBIC, backend.migrating(connection):
            (upgrade if _version(connection) else _create)(connection)
            connection.commit()


def upgrade(connection: sa.Connection) -> None:
    # Alembic takes a third of a second and 10 MB to import, and nearly every start has nothing to migrate.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", f"{__package__}:migrations")
    command.upgrade(config, HEAD)


def _create(connection: sa.Connection) -> None:
    """An empty database gets today's schema in one step."""
    schema.metadata.create_all(connection, checkfirst=False)
    _VERSIONS.create(connection, checkfirst=True)
    connection.execute(_VERSIONS.insert(), {"version_num": HEAD})
    connection.execute(schema.identity.insert(), {"id": uuid.uuid4().hex})


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(_VERSIONS.select())
    if version and version > HEAD:
        raise OutlastError(
            f"A later release of Outlast wrote this store (format {version}). Upgrade to read it."
        )
    return version
