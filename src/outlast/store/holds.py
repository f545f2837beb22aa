"""What a resume or a fork needs kept, between its start in Temporal and the moment a worker begins it."""

from datetime import UTC, datetime, timedelta

import sqlalchemy as sa

from outlast.base.errors import RunNotFound
from outlast.core.protocol.inputs import RunInput

from .database import insert_new
from .schema import holds, runs

# A start that failed leaves its hold or its blob behind, and nothing tells those from ones that wait.
LONGEST_HOLD = timedelta(days=7)


def needed_by(run_id: str, given: RunInput) -> str | None:
    """The run whose record this input builds on."""
    return given.fork.run_id if given.fork else run_id if given.resume or given.message_id else None


def pin(connection: sa.Connection, run_id: str) -> str | None:
    """The run's state, if it exists. It cannot be pruned until this transaction ends, but it can go on."""
    query = sa.select(runs.c.state).filter_by(run_id=run_id).with_for_update(read=True, key_share=True)
    return connection.scalars(query).first()


def hold(connection: sa.Connection, run_id: str, needs: str, given: RunInput) -> None:
    state = pin(connection, needs)
    if state is None and (given.fork or given.resume):
        raise RunNotFound(needs)
    if given.fork or state == "ended":
        release(connection, run_id)
        insert_new(connection, holds, [{"run_id": run_id, "needs": needs, "since": datetime.now(UTC)}])


def release(connection: sa.Connection, run_id: str) -> None:
    connection.execute(holds.delete().filter_by(run_id=run_id))
