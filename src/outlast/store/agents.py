"""Which agents have `on_input` hooks. Workers say so here, since a client may know an agent only by name.

An agent that has had one on any worker counts from then on, so that old workers cannot undo it in a deploy.
"""

from collections.abc import Mapping

import sqlalchemy as sa

from .database import insert_new, storable
from .schema import agents, runs

_ALL = agents.select().order_by(agents.c.screens)
_ROOT = sa.select(sa.func.coalesce(runs.c.root_id, runs.c.run_id)).where(runs.c.run_id == sa.bindparam("run"))
_AGENT = sa.select(runs.c.agent).where(runs.c.run_id == _ROOT.correlate(None).scalar_subquery())


def announce(connection: sa.Connection, screens: Mapping[str, bool]) -> None:
    insert_new(connection, agents, [{"name": name, "screens": screens[name]} for name in sorted(screens)])


def screening(connection: sa.Connection, run_id: str, agent: str) -> tuple[dict[str, bool], str]:
    """Whether each agent screens its input, and the name of `agent`, or else of that of the run's root."""
    name = agent or connection.scalar(_AGENT, {"run": storable(run_id)}) or ""
    return {row.name: row.screens for row in connection.execute(_ALL)}, name
