"""Add checkpoints of workspaces, and what moving one to another machine needs."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "outlast_objects",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("data", sa.LargeBinary(), nullable=False),
    )
    for name, first, second in (
        ("outlast_object_links", "parent", "child"),
        ("outlast_object_pins", "run_id", "digest"),
        ("outlast_workspaces", "run_id", "folder"),
    ):
        columns = (sa.Column(each, sa.Text(), primary_key=True) for each in (first, second))
        op.create_table(name, *columns, sqlite_with_rowid=False)
        op.create_index(f"{name}_by_{second}", name, [second])
    op.create_table(
        "outlast_hosts",
        sa.Column("queue", sa.Text(), primary_key=True),
        sa.Column("beat", sa.Text(), nullable=False),
    )
