"""Projecting runs again from their entries, after a migration has changed what the projections hold."""

import logging

import sqlalchemy as sa

from outlast.core.log import entries as e

from . import codec, projection, search
from .backends import Backend
from .fold import Folded
from .health import health_row, record_health
from .queries import read_rows
from .schema import entries, health, outdated, runs

_BATCH = 50
logger = logging.getLogger("outlast")


def project_outdated(backend: Backend) -> None:
    """It commits a batch at a time, so a process that is stopped leaves the rest to the next."""
    with backend.engine.connect() as connection:
        left = connection.scalars(sa.select(sa.func.count()).select_from(outdated)).one()
        if left > 20 * _BATCH:
            logger.warning("Upgrading the store's figures and search, for %s runs.", f"{left:,}")
        while left:
            with backend.migrating(connection):
                batch = connection.scalars(sa.select(outdated.c.run_id).limit(_BATCH)).all()
                for run_id in batch:
                    _project(connection, run_id)
                connection.execute(outdated.delete().where(outdated.c.run_id.in_(batch)))
                connection.commit()
            left = len(batch)


def _project(connection: sa.Connection, run_id: str) -> None:
    """A record that cannot be trusted keeps the figures that it has, and `verify` says what is wrong."""
    run = connection.execute(runs.select().filter_by(run_id=run_id).with_for_update(key_share=True)).first()
    if run is None:
        return
    search.index_first(connection, run_id, run.agent, run.task)
    folded, endings = Folded(run_id), list[dict[str, object]]()
    try:
        for row in read_rows(connection, run_id, 0, entries.c.seq <= run.seq):
            folded.take(entry := codec.decode_entry(row.body), row.body)
            search.index(connection, run_id, entry)
            if isinstance(entry, e.Forked):
                endings.clear()
            elif isinstance(entry, e.Ended) and folded.state:
                endings.append(health_row(folded.state, entry))
    except sa.exc.SQLAlchemyError:
        raise
    except Exception:
        # A damaged record can fail its fold in any way, and must not keep the store from opening.
        return
    if folded.state and folded.head == run.head and not folded.unreadable:
        connection.execute(runs.update().filter_by(run_id=run_id), projection.derived(folded.state))
        connection.execute(health.delete().filter_by(run_id=run_id))
        for ending in endings:
            record_health(connection, ending)
