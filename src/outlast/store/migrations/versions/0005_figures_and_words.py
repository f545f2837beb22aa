"""Add a fork's own figures, health by segment, and the words that a search reads.

Entries may be encrypted, so they are not read here. Every run is marked as outdated, and is projected again
once the store is open.
"""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("outlast_runs", sa.Column("forked_from", sa.Text()))
    op.add_column("outlast_runs", sa.Column("own", sa.JSON()))
    op.add_column("outlast_runs", sa.Column("awaited", sa.JSON()))
    op.create_table(
        "outlast_words",
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True),
        sa.Column("text", sa.Text(), nullable=False),
        sqlite_with_rowid=False,
    )
    op.create_table("outlast_outdated", sa.Column("run_id", sa.Text(), primary_key=True))
    op.execute("INSERT INTO outlast_outdated SELECT run_id FROM outlast_runs")
    _key_health_by_segment()


def _key_health_by_segment() -> None:
    """SQLite cannot change a table's key, so the rows move to a new table."""
    old = sa.Table("outlast_health", sa.MetaData(), autoload_with=op.get_bind())
    new = op.create_table(
        "outlast_segments",
        *(sa.Column(each.name, each.type, nullable=each.nullable) for each in old.c),
        sa.Column("segment", sa.Integer(), nullable=False, server_default="1"),
        sa.Column("runs", sa.Integer(), nullable=False, server_default="1"),
        sa.PrimaryKeyConstraint("run_id", "segment", name="outlast_health_by_segment"),
    )
    op.execute(new.insert().from_select(old.c.keys(), old.select()))
    op.drop_table("outlast_health")
    op.rename_table("outlast_segments", "outlast_health")
    op.create_index("outlast_health_by_time", "outlast_health", ["ended_at"])
