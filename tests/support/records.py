"""Runs written straight into a store, with no Temporal."""

from outlast import Budget
from outlast.core.log import entries as e
from outlast.store import endings


async def start(store, run_id, task="Go.", **labels):
    started = e.Started(
        segment=1,
        execution="x",
        task_queue="q",
        agent="a",
        model=None,
        task=task,
        budget=Budget(),
        labels=labels,
    )
    await store.journal.transact(run_id, lambda tx: tx.append(started), create=True)


async def end(store, run_id):
    await store.journal.transact(run_id, lambda tx: endings.end(tx, "cancelled"))
