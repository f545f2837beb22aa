"""Add the keys with which content is encrypted."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "outlast_data_keys",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("wrapper", sa.Text(), nullable=False),
        sa.Column("wrapped", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("wrapper_since", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("id", "wrapper"),
    )
