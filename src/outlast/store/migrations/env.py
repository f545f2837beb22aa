"""Alembic's entry point. `outlast.store.migrate` supplies the connection and the transaction."""

from alembic import context

from outlast.store.migrate import VERSION_TABLE

context.configure(connection=context.config.attributes["connection"], version_table=VERSION_TABLE)
context.run_migrations()
