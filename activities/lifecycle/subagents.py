"""Handing a task to a sub-agent, and taking its ending back."""

import asyncio
import contextlib
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from temporalio import activity

from outlast.activities.runtime.agents import UnknownAgent
from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Retry
from outlast.activities.runtime.run import RunContext
from outlast.base.errors import InvalidInput, RunNotFound
from outlast.core.log import entries as e
from outlast.core.log.ending import abandoned
from outlast.core.log.state import RunState
from outlast.core.log.transcript import OpenCall
from outlast.core.policy.policy import Policy
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.lineage import MAX_DEPTH, MAX_IN_TREE, Lineage, report
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import WITHDRAW_TOOL, CallResult, JoinChild, RecordSignals, Totals
from outlast.executions import OPEN, describe, is_open
from outlast.hooks import HookCall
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
                call=call.number,
                tool=call.call.name,
                run_id=run_id,
                agent=wanted.agent,
                task=wanted.task,
                screened=wanted.screened,
            )
        )
        return CallResult(child=run_id)
    return CallResult()


async def child_input(attempt: Attempt, parent_id: str, number: int) -> ChildInput:
    """A sub-agent's input comes from its parent's record, so nobody can start one with other bounds."""

    def look(tx: Transaction) -> ChildInput:
        state, started, above = tx.state, tx.state.segment.started, tx.state.lineage
        spawned = call.spawned if (call := state.transcript.calls.get(number)) else None
        if call is None or spawned is None or spawned.run_id != attempt.run_id or state.segment.ended:
            raise InvalidInput(f'Run "{parent_id}" is not waiting for this sub-agent.')
        gate, prepared = attempt.run_context(state, call).gate, state.prepared
        sealed = (Policy(deny=tuple(gate.sealed)),) if gate.sealed else ()
        agents = (*(above.agents if above else ()), call.agent)
        lineage = Lineage(
            parent_id=parent_id,
            root_id=state.root_id or parent_id,
            root_segment=state.root_segment,
            agents=agents,
            former=tuple(name for name in (*state.above, *state.agents) if name not in agents),
            budget=above.budget if above else started.budget,
            planning=gate.planning,
            bounds=state.bounds.replace(limits=(*state.limits, *sealed)),
            remembered=tuple(state.remembered),
            workspace=prepared and prepared.workspace,
            host=prepared and prepared.host,
            ownership=prepared.ownership if prepared else None,
        )
        given = RunInput(agent=spawned.agent, task=spawned.task, context=call.context, labels=started.labels)
        return ChildInput(given, lineage, started.deadline_at)

    return await attempt.worker.store.journal.transact(parent_id, look)


async def hold_for_runs_above(attempt: Attempt, *, approved: bool) -> None:
    """A sub-agent starts no side effect while a run above it may be about to stop it.

    That is one whose model has a message to answer, or one that was terminated: Temporal leaves it to that
    run's watch to terminate the sub-agents. An `approved` call also waits for messages that are not yet on
    record, as when a hook is slow or the workers have been away.
    """
    store = attempt.worker.store
    for run_id in await store.heads_above(attempt.run_id) if approved else ():
        await _hold_for_signals(run_id)
    heads = await store.heads_above(attempt.run_id)
    opens = await asyncio.gather(*(is_open(activity.client(), run_id) for run_id in heads))
    for (run_id, head), still_open in zip(heads.items(), opens, strict=True):
        if not still_open:
            raise Retry(Error(kind="held", message=f'Run "{run_id}" above it has closed.'), benign=True)
        if await store.journal.peek(run_id, _is_answering, head=head):
            message = f'Run "{run_id}" above it has a message to answer first.'
            raise Retry(Error(kind="held", message=message), timedelta(seconds=1), benign=True)
    if approved:
        # If that answer has withdrawn this sub-agent, its cancel is among these.
        await _hold_for_signals(attempt.run_id)


async def _hold_for_signals(run_id: str) -> None:
    """It waits a moment before it gives up its slot, since the approval itself causes a signal or two."""
    for _ in range(20):
        described = await describe(activity.client(), run_id)
        if described is None or described.status not in OPEN:
            return
        raw = described.raw_description
        steps = {each.activity_type.name for each in raw.pending_activities}
        if not raw.HasField("pending_workflow_task") and RecordSignals.activity not in steps:
            return
        await asyncio.sleep(0.05)
    raise Retry(Error(kind="held", message=f'Run "{run_id}" has signals to read first.'), benign=True)


def _is_answering(state: RunState) -> bool:
    withdrawing = any(call.call.name == WITHDRAW_TOOL for call in state.transcript.unfinished())
    return state.has_message or state.segment.replying or withdrawing


async def _screened_answer(attempt: Attempt, step: JoinChild) -> str | None:
    """The sub-agent's answer as `on_result` leaves it, if it must and this worker has the hook."""

    def look(tx: Transaction) -> tuple[RunContext, e.Spawned] | None:
        call = tx.state.transcript.calls.get(step.call)
        if call and call.spawned and call.spawned.screened:
            return attempt.run_context(tx.state, call), call.spawned
        return None

    if not attempt.worker.agents.have_hook("on_result"):
        return None
    with contextlib.suppress(UnknownAgent, RunNotFound):
        found = await attempt.transact(look)
        if found and (ended := await attempt.worker.store.ending(step.child)):
            run, spawned = found
            return await run.hooks.shown(
                run.tool_context(step.call, spawned.tool),
                HookCall(spawned.tool, {"task": spawned.task}, step.call),
                report(ended.result, in_doubt=ended.in_doubt),
            )
    return None


async def join_child(attempt: Attempt, step: JoinChild) -> Totals:
    store = attempt.worker.store
    try:
        if (info := await store.info(step.child)).state != "ended":
            await end_abandoned(store.journal, step.child, info.segment, abandoned("its parent saw it close"))
    except RunNotFound:
        pass
    told = await _screened_answer(attempt, step)

    def take(tx: Transaction) -> Totals:
        call = tx.state.transcript.calls.get(step.call)
        if call and call.spawned and not call.result and attempt.current(tx.state):
            # They share a deadline, and the sub-agent's timer may have come first.
            deadline = tx.state.segment.started.deadline_at
            if deadline and tx.now >= deadline and not tx.state.segment.stop:
                tx.append(e.Stopping(cause="deadline"))
            join(tx, call, call.spawned, stopping=tx.state.segment.stop is not None, told=told)
        return tx.state.totals

    return await attempt.transact(take)
