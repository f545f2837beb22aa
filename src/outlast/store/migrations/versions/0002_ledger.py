"""Add the ledger, and fill it from the entries."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from datetime import datetime
from itertools import islice
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_PAGE = 200
_entries = sa.table("outlast_entries", *map(sa.column, ("run_id", "seq", "kind", "body")))


def upgrade() -> None:
    ledger = op.create_table(
        "outlast_ledger",
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("totalled", sa.Boolean(), primary_key=True),
        sa.Column("at", sa.Double(), primary_key=True),
        sa.Column("call", sa.Text(), primary_key=True),
        sa.Column("tokens", sa.BigInteger(), nullable=False),
        sa.Column("usd", sa.Double(), nullable=False),
        sa.Column("complete", sa.Boolean(), nullable=False),
        sa.Column("run_id", sa.Text()),
        sa.Column("claim", sa.Integer()),
        sqlite_with_rowid=False,
    )
    op.create_table(
        "outlast_daily_totals",
        sa.Column("label", sa.Text(), primary_key=True),
        sa.Column("day", sa.Integer(), primary_key=True),
        sa.Column("usd", sa.Double(), nullable=False),
    )
    rows = _ledger_rows(connection := op.get_bind())
    while page := list(islice(rows, _PAGE)):
        connection.execute(ledger.insert(), page)
    reserved = sa.text("run_id IS NOT NULL")
    op.create_index(
        "outlast_ledger_by_run",
        "outlast_ledger",
        ["run_id"],
        sqlite_where=reserved,
        postgresql_where=reserved,
    )


def _ledger_rows(connection: sa.Connection) -> Iterator[dict[str, Any]]:
    labels: list[str] = []
    claimed: dict[str, str] = {}
    for entry in _own_entries(connection):
        if entry["kind"] == "started":
            pairs = (f"{key}\0{value}".encode() for key, value in entry["labels"].items())
            labels, claimed = ["", *(hashlib.sha256(pair).hexdigest()[:32] for pair in pairs)], {}
        elif entry["kind"] == "model_call":
            claimed[entry["step"]] = entry["at"]
        elif entry["kind"] == "reply" or entry["cut"]:
            usage, charged, cost = entry["usage"], entry["charged"], entry["cost_usd"]
            row = {
                "at": datetime.fromisoformat(claimed.get(entry["step"], entry["at"])).timestamp(),
                "call": secrets.token_hex(8),
                "tokens": max(
                    charged["tokens"], usage["input_tokens"] + usage["output_tokens"] if usage else 0
                ),
                "usd": max(charged["usd"], cost or 0),
                "complete": entry["kind"] == "reply" and cost is not None,
            }
            yield from ({"label": label, "totalled": False, **row} for label in labels)


def _own_entries(connection: sa.Connection) -> Iterator[dict[str, Any]]:
    """The entries that bear on spend, run by run, but for those that a fork copied from its source."""
    run_id, seq, kind, body = _entries.c
    forks = sa.select(run_id, sa.func.max(seq)).where(kind == "forked").group_by(run_id)
    copied = {row[0]: row[1] for row in connection.execute(forks)}
    query = sa.select(run_id, seq, body).where(kind.in_(["started", "model_call", "reply", "no_reply"]))
    query, after = query.order_by(run_id, seq).limit(_PAGE), ("", 0)
    while page := connection.execute(query.where(sa.tuple_(run_id, seq) > after)).all():
        for row in page:
            if row.seq > copied.get(row.run_id, 0):
                yield json.loads(row.body)
        after = (page[-1].run_id, page[-1].seq)
