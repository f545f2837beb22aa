"""Handing a task to a sub-agent, and taking its ending back."""

import secrets
from dataclasses import dataclass
from datetime import datetime

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import InvalidInput, RunNotFound
from outlast.core.log import entries as e
from outlast.core.log.ending import abandoned
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.policy import Policy
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.lineage import MAX_DEPTH, MAX_IN_TREE, Lineage
from outlast.core.protocol.steps import CallResult, JoinChild, Totals
from outlast.store.endings import end_abandoned, join
from outlast.store.journal import Transaction
from outlast.toolkit.delegating import Delegation


@dataclass(frozen=True, slots=True)
class ChildInput:
    given: RunInput
    lineage: Lineage
    deadline_at: datetime | None


def spawn(tx: Transaction, call: OpenCall, wanted: Delegation) -> CallResult:
    """Record a new sub-agent for the workflow to start, unless the tree has reached a limit."""
    state, lineage = tx.state, tx.state.lineage
    root_id = state.root_id or state.run_id
    if lineage and len(lineage.agents) >= MAX_DEPTH:
        tx.answer(call, "error", f"Sub-agents may be nested only {MAX_DEPTH} deep. Do the task yourself.")
    elif not tx.add_subagent(MAX_IN_TREE):
        tx.answer(call, "error", f"The run has had its {MAX_IN_TREE} sub-agents. Do the task yourself.")
    else:
        run_id = f"{root_id}.{secrets.token_hex(5)}"
        tx.append(
            e.Spawned(
                call=call.number, tool=call.call.name, run_id=run_id, agent=wanted.agent, task=wanted.task
            )
        )
        return CallResult(child=run_id)
    return CallResult()


async def child_input(attempt: Attempt, parent_id: str, number: int) -> ChildInput:
    """A sub-agent's input comes from its parent's record, so nobody can start one with other bounds."""

    def look(tx: Transaction) -> ChildInput:
        state, started, above = tx.state, tx.state.segment.started, tx.state.lineage
        spawned = call.spawned if (call := state.transcript.calls.get(number)) else None
        if spawned is None or spawned.run_id != attempt.run_id or state.segment.ended:
            raise InvalidInput(f'Run "{parent_id}" is not waiting for this sub-agent.')
        gate, prepared = RunContext.of(attempt.worker, state).gate, state.prepared
        sealed = (Policy(deny=tuple(gate.sealed)),) if gate.sealed else ()
        lineage = Lineage(
            parent_id=parent_id,
            root_id=state.root_id or parent_id,
            root_segment=state.root_segment,
            agents=(*(above.agents if above else ()), started.agent),
            budget=above.budget if above else started.budget,
            planning=gate.planning,
            bounds=state.bounds.replace(limits=(*state.limits, *sealed)),
            remembered=tuple(state.remembered),
            workspace=prepared and prepared.workspace,
            host=prepared and prepared.host,
            ownership=prepared.ownership if prepared else None,
        )
        given = RunInput(
            agent=spawned.agent, task=spawned.task, context=started.context, labels=started.labels
        )
        return ChildInput(given, lineage, started.deadline_at)

    return await attempt.worker.store.journal.transact(parent_id, look)


async def join_child(attempt: Attempt, step: JoinChild) -> Totals:
    store = attempt.worker.store
    try:
        if (info := await store.info(step.child)).state != "ended":
            await end_abandoned(store.journal, step.child, info.segment, abandoned("its parent saw it close"))
    except RunNotFound:
        pass

    def take(tx: Transaction) -> Totals:
        call = tx.state.transcript.calls.get(step.call)
        if call and call.spawned and not call.result and attempt.current(tx.state):
            join(tx, call, call.spawned, stopping=tx.state.segment.stop is not None)
        return tx.state.totals

    return await attempt.transact(take)
