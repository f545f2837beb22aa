"""The conditions under which a run starts and ends."""

import os

import psutil

from outlast.agent import Agent
from outlast.core.log.entries import ConditionsMeasured
from outlast.core.protocol.outcomes import Conditions
from outlast.store.journal import Transaction


def measure_conditions(tx: Transaction, agent: Agent | None) -> None:
    if agent and agent.guards.homeostat:
        conditions = Conditions(
            load=os.getloadavg()[0],
            free_memory_bytes=psutil.virtual_memory().available,
            waiting_requests=tx.count_open_requests(),
        )
        tx.append(ConditionsMeasured(conditions=conditions))
