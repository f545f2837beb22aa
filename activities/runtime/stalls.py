"""Stalling: a run that cannot go on says why, and keeps trying at growing intervals."""

from datetime import timedelta

from outlast.base.text import clip
from outlast.core.guards.settings import Guards
from outlast.core.log import entries as e
from outlast.core.protocol.steps import Stall
from outlast.store.journal import Transaction

from .agents import Agents
from .errors import Fatal, Outage

_FIRST, _LONGEST = timedelta(seconds=1), timedelta(minutes=10)


def stall(tx: Transaction, agents: Agents, outage: Outage, call: int | None = None) -> Stall | Fatal:
    """Record one more failed try, unless the run is to fail instead."""
    segment, agent = tx.state.segment, agents.get(tx.state.agent)
    since, tries = (segment.stall.since, segment.stall.tries) if segment.stall else (tx.now, 0)
    left = since + (agent.guards if agent else Guards()).stall_for - tx.now
    asked, error = outage.next_retry_delay or timedelta(0), outage.error
    if left <= asked or not (segment.turns or outage.passing):
        return Fatal(error)
    retry_at = tx.now + max(asked, min(_FIRST * 2 ** min(tries, 20), _LONGEST, left))
    tx.append(e.Stalled(error=error, since=since, tries=tries + 1, retry_at=retry_at, call=call))
    return Stall(why=clip(error.message, 300), since=since, retry_at=retry_at, tally=tx.state.totals)
