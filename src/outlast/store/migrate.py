"""Bringing a database up to this release's schema."""

import threading

import sqlalchemy as sa

from outlast.base.errors import OutlastError

from .backends import Backend

HEAD = "0009"
VERSION_TABLE = "outlast_version"
# Alembic keeps the migration in hand in a global.
_ALEMBIC = threading.Lock()


def migrate(backend: Backend) -> None:
    with backend.engine.connect() as connection:
        if _version(connection) == HEAD:
            return
        # Alembic takes a third of a second to import, and nearly every start has nothing to migrate.
        from alembic import command
        from alembic.config import Config

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", f"{__package__}:migrations")
        with _ALEMBIC, backend.migrating(connection):
            command.upgrade(config, HEAD)
            connection.commit()


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    version: str | None = connection.scalar(sa.text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if version and version > HEAD:
        raise OutlastError(
            f"A later release of Outlast wrote this store (format {version}). Upgrade to read it."
        )
    return version
