"""Add the times at which runs were removed."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "outlast_tombstones",
        sa.Column("digest", sa.Text(), primary_key=True),
        sa.Column("removed_at", sa.Double(), nullable=False),
        sqlite_with_rowid=False,
    )
