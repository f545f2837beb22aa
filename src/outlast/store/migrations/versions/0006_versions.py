"""Add the models and versions that a run used. Every run is projected again once the store is open."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("models", "versions"):
        op.add_column("outlast_runs", sa.Column(name, sa.JSON(), nullable=False, server_default="[]"))
    for table in ("outlast_runs", "outlast_health"):
        op.add_column(table, sa.Column("version", sa.Text()))
    op.execute("DELETE FROM outlast_outdated")
    op.execute("INSERT INTO outlast_outdated SELECT run_id FROM outlast_runs")
