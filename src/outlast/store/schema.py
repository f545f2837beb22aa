"""The tables. `entries` is the record; the others are the journal, stream deltas and projections."""

from datetime import UTC, datetime

import sqlalchemy as sa

from .sealed import SealedBytes, SealedText


class Time(sa.TypeDecorator[datetime]):
    """A time in UTC, stored as seconds so that both databases order and subtract it alike."""

    impl = sa.Double
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: sa.Dialect) -> float | None:
        return None if value is None else value.timestamp()

    def process_result_value(self, value: float | None, dialect: sa.Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


metadata = sa.MetaData()

identity = sa.Table("outlast_identity", metadata, sa.Column("id", sa.Text, primary_key=True))

# Each data key, wrapped by each of the user's keys. `wrapper` is a fingerprint of that.
data_keys = sa.Table(
    "outlast_data_keys",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("wrapper", sa.Text, primary_key=True),
    sa.Column("wrapped", sa.Text, nullable=False),
    sa.Column("created_at", Time, nullable=False),
    sa.Column("wrapper_since", Time, nullable=False),
)

runs = sa.Table(
    "outlast_runs",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, nullable=False, server_default="0"),
    sa.Column("head", sa.Text, nullable=False, server_default=""),
    sa.Column("stop", sa.Text),
    sa.Column("segment", sa.Integer, nullable=False, server_default="0"),
    sa.Column("execution", sa.Text),
    sa.Column("parent_id", sa.Text),
    sa.Column("root_id", sa.Text),
    sa.Column("task_queue", sa.Text, nullable=False),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("model", sa.Text),
    sa.Column("task", SealedText, nullable=False),
    sa.Column("labels", sa.JSON, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("retrying", SealedText),
    sa.Column("outcome", sa.Text),
    sa.Column("ok", sa.Boolean),
    sa.Column("turns", sa.Integer, nullable=False, server_default="0"),
    sa.Column("input_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("output_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cache_read_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cache_write_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("cost_usd", sa.Double),
    sa.Column("segment_turns", sa.Integer, nullable=False, server_default="0"),
    sa.Column("charged_tokens", sa.BigInteger, nullable=False, server_default="0"),
    sa.Column("charged_usd", sa.Double, nullable=False, server_default="0"),
    sa.Column("root_segment", sa.Integer),
    sa.Column("started_at", Time, nullable=False),
    sa.Column("ended_at", Time),
    sa.Column("forked_from", sa.Text),
    sa.Column("own", sa.JSON(none_as_null=True)),
    # Each sub-agent that it waits for, with the part of its spend that this row already counts.
    sa.Column("awaited", sa.JSON(none_as_null=True)),
    sa.Column("models", sa.JSON, nullable=False, server_default="[]"),
    sa.Column("versions", sa.JSON, nullable=False, server_default="[]"),
    # Of its latest segment, as `health` has it.
    sa.Column("version", sa.Text),
    sa.Index("outlast_runs_by_state", "state", "started_at"),
    sa.Index("outlast_runs_by_stop", "stop"),
    sa.Index("outlast_runs_by_root", "root_id", "started_at", "run_id"),
)

labels = sa.Table(
    "outlast_labels",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("key", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
    sa.Index("outlast_labels_by_value", "key", "value", "run_id"),
)

# The words of each message, by the `seq` of its entry. Encrypted ones have a Bloom filter, under a data key.
words = sa.Table(
    "outlast_words",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True),
    sa.Column("key_id", sa.Text),
    sa.Column("salt", sa.BigInteger),
    sa.Column("bits", sa.LargeBinary),
    sa.Column("text", SealedText, nullable=False),
)

# The runs whose projections a migration has outdated.
outdated = sa.Table("outlast_outdated", metadata, sa.Column("run_id", sa.Text, primary_key=True))

entries = sa.Table(
    "outlast_entries",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("seq", sa.Integer, primary_key=True),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("turn", sa.Integer, nullable=False),
    sa.Column("hash", sa.Text, nullable=False),
    sa.Column("body", SealedText, nullable=False),
    sa.Index("outlast_entries_by_kind", "run_id", "kind", "turn"),
)

steps = sa.Table(
    "outlast_steps",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("segment", sa.Integer, primary_key=True),
    sa.Column("step", sa.Text, primary_key=True),
    sa.Column("input", sa.Text, nullable=False),
    sa.Column("result", SealedText, nullable=False),
    sqlite_with_rowid=False,
)

requests = sa.Table(
    "outlast_requests",
    metadata,
    sa.Column("request_id", sa.Text, primary_key=True),
    sa.Column("run_id", sa.Text, nullable=False),
    sa.Column("root_id", sa.Text, nullable=False),
    sa.Column("opened_at", Time, nullable=False),
    sa.Column("closed_seq", sa.Integer),
    sa.Column("body", SealedText, nullable=False),
    sa.Index("outlast_requests_by_run", "run_id", "closed_seq"),
    sa.Index("outlast_requests_by_root", "root_id", "closed_seq"),
    sa.Index("outlast_requests_open", "closed_seq", "opened_at", "request_id"),
)

deltas = sa.Table(
    "outlast_deltas",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("claim", sa.Integer, primary_key=True),
    sa.Column("start", sa.Integer, primary_key=True),
    sa.Column("text", SealedBytes, nullable=False),
)

blobs = sa.Table(
    "outlast_parcels",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("stored_at", Time, nullable=False),
    sa.Column("data", SealedBytes, nullable=False),
)

objects = sa.Table(
    "outlast_objects",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("data", SealedBytes, nullable=False),
)


def _pairs(name: str, first: str, second: str) -> sa.Table:
    columns = (sa.Column(each, sa.Text, primary_key=True) for each in (first, second))
    return sa.Table(
        name, metadata, *columns, sa.Index(f"{name}_by_{second}", second), sqlite_with_rowid=False
    )


links = _pairs("outlast_object_links", "parent", "child")
pins = _pairs("outlast_object_pins", "run_id", "digest")
workspaces = _pairs("outlast_workspaces", "run_id", "folder")

hosts = sa.Table(
    "outlast_hosts",
    metadata,
    sa.Column("queue", sa.Text, primary_key=True),
    sa.Column("beat", sa.Text, nullable=False),
)

agents = sa.Table(
    "outlast_agents",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("screens", sa.Boolean, primary_key=True),
)

holds = sa.Table(
    "outlast_holds",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("needs", sa.Text, nullable=False),
    sa.Column("since", Time, nullable=False),
)

# When a run was last removed, by the digest of its id.
tombstones = sa.Table(
    "outlast_tombstones",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("removed_at", sa.Double, nullable=False),
    sqlite_with_rowid=False,
)

trees = sa.Table(
    "outlast_trees",
    metadata,
    sa.Column("root_id", sa.Text, primary_key=True),
    sa.Column("segment", sa.Integer, nullable=False),
    sa.Column("members", sa.Integer, nullable=False, server_default="0"),
    sa.Column("private", sa.Boolean, nullable=False, server_default=sa.false()),
    sa.Column("untrusted", sa.Boolean, nullable=False, server_default=sa.false()),
)

shares = sa.Table(
    "outlast_shares",
    metadata,
    sa.Column("root_id", sa.Text, primary_key=True),
    sa.Column("segment", sa.Integer, primary_key=True),
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("usd", sa.Double, nullable=False),
    sa.Column("flying_tokens", sa.BigInteger, nullable=False),
    sa.Column("flying_usd", sa.Double, nullable=False),
)

ledger = sa.Table(
    "outlast_ledger",
    metadata,
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("totalled", sa.Boolean, primary_key=True),
    sa.Column("at", Time, primary_key=True),
    sa.Column("call", sa.Text, primary_key=True),
    sa.Column("tokens", sa.BigInteger, nullable=False),
    sa.Column("usd", sa.Double, nullable=False),
    sa.Column("complete", sa.Boolean, nullable=False),
    sa.Column("run_id", sa.Text),
    sa.Column("claim", sa.Integer),
    # Its migration makes it partial. To say so here would import PostgreSQL's dialect for every store.
    sa.Index("outlast_ledger_by_run", "run_id"),
    sqlite_with_rowid=False,
)

daily_totals = sa.Table(
    "outlast_daily_totals",
    metadata,
    sa.Column("label", sa.Text, primary_key=True),
    sa.Column("day", sa.Integer, primary_key=True),
    sa.Column("usd", sa.Double, nullable=False),
)

cursors = sa.Table(
    "outlast_cursors",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("segment", sa.Integer, primary_key=True),
    sa.Column("signal", sa.Text, primary_key=True),
    sa.Column("trace_id", sa.Text, nullable=False),
    sa.Column("seq", sa.Integer, nullable=False),
    sa.Column("trail", SealedText, key="tracing", nullable=False),
    sa.Column("holder", sa.Text),
    sa.Column("free_at", Time, nullable=False),
)

OUTCOMES = ("done", "budget_exhausted", "stuck", "cancelled", "failed")
# How a run ended. Only its latest segment counts in these.
ENDING = ("runs", *OUTCOMES, "checked", "verified", "completed", "ended_on_failed_call")
COUNTED = ("tools_called", "tool_errors")
GUARDS = (
    *("repeat", "monotony", "boredom", "no_output", "step_escalations", "refusal"),
    *("failed_checks", "seal_breach", "blocked_sends", "compactions", "context_overflows"),
)

# A row for each segment that has ended.
health = sa.Table(
    "outlast_health",
    metadata,
    sa.Column("run_id", sa.Text, primary_key=True),
    sa.Column("segment", sa.Integer, primary_key=True, server_default="1"),
    sa.Column("runs", sa.Integer, nullable=False, server_default="1"),
    sa.Column("agent", sa.Text, nullable=False),
    sa.Column("model", sa.Text),
    sa.Column("ended_at", Time, nullable=False),
    sa.Column("hour", sa.Integer, nullable=False),
    sa.Column("cost_usd", sa.Double),
    sa.Column("waited_seconds", sa.Double, nullable=False),
    *(sa.Column(name, sa.Integer, nullable=False) for name in (*ENDING[1:], *COUNTED, *GUARDS)),
    sa.Column("unpriced", sa.Integer, nullable=False),
    sa.Column("version", sa.Text),
    sa.Index("outlast_health_by_time", "ended_at"),
)
