"""Bringing a database up to this release's schema."""

from pathlib import Path

import sqlalchemy as sa

from outlast.core.errors import OutlastError

HEAD = "0001"
VERSION_TABLE = "outlast_version"


def migrate(engine: sa.Engine, file: Path) -> None:
    with engine.connect() as connection:
        if _version(connection) == HEAD:
            return
    # Alembic takes a third of a second to import, and nearly every start has nothing to migrate.
    from filelock import FileLock

    with FileLock(f"{file}.lock", mode=0o600), engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        connection.exec_driver_sql("BEGIN IMMEDIATE")
        _upgrade(connection)
        connection.commit()


def _version(connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(VERSION_TABLE):
        return None
    version = connection.scalar(
        sa.select(sa.column("version_num", sa.Text)).select_from(sa.table(VERSION_TABLE))
    )
    if version and version > HEAD:
        raise OutlastError(
            f"A later release of Outlast wrote this store (format {version}). Upgrade to read it."
        )
    return version


def _upgrade(connection: sa.Connection) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, HEAD)
