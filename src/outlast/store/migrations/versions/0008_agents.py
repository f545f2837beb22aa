"""Add the agents that workers have served."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "outlast_agents",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("screens", sa.Boolean(), nullable=False),
        sa.PrimaryKeyConstraint("name", "screens"),
    )
