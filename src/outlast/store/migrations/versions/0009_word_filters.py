"""Give encrypted words a Bloom filter. Every run is projected again once the store is open.

The table is made anew, so that a search reaches the filter without reading the text.
"""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    op.drop_table("outlast_words")
    op.create_table(
        "outlast_words",
        sa.Column("run_id", sa.Text(), primary_key=True),
        sa.Column("seq", sa.Integer(), primary_key=True),
        sa.Column("key_id", sa.Text()),
        sa.Column("salt", sa.BigInteger()),
        sa.Column("bits", sa.LargeBinary()),
        sa.Column("text", sa.Text(), nullable=False),
    )
    op.execute("DELETE FROM outlast_outdated")
    op.execute("INSERT INTO outlast_outdated SELECT run_id FROM outlast_runs")
