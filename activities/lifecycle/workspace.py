"""Settling which folder a run works in, and whether it has checkpoints."""

from pathlib import Path

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.agent import Agent
from outlast.core.log import entries as e
from outlast.core.log.state import RunState
from outlast.core.protocol.lineage import Lineage, Ownership
from outlast.core.protocol.steps import Prepare, PrepareResult
from outlast.store.errors import StoreUnavailable
from outlast.store.journal import Transaction

from .checkpoints import Place
from .folders import failure, folder_of, in_time, result_for, sealed
from .restoring import restore


def open_workspace(tx: Transaction, worker: WorkerContext, agent: Agent, source: str | None) -> None:
    """As a segment opens, save the run a step where there is nothing to do but name the folder."""
    state, prepared = tx.state, tx.state.prepared
    fixed = None if agent.workspace is None or callable(agent.workspace) else Path(agent.workspace).resolve()
    if source and (theirs := prepared or (fixed and e.Prepared(workspace=str(fixed)))):
        if theirs.workspace and not theirs.owner and worker.agents.can_write(agent):
            tx.append(theirs.replace(ownership=Ownership(run_id=source)))
        if tx.state.prepared:
            return
    if prepared:
        if prepared.workspace and not state.lineage and not needs_preparing(state):
            _resume(tx, worker, agent, prepared, fixed)
    elif agent.seals or callable(agent.workspace):
        return
    elif fixed is None or fixed.is_dir():
        tx.append(_settled(worker, agent, tx.run_id, state.lineage, fixed))


def needs_preparing(state: RunState) -> bool:
    """A fork that can write has its source's folder on record, until it has been given its own."""
    return not state.prepared or (not state.lineage and state.prepared.owner not in (None, state.run_id))


def _resume(
    tx: Transaction, worker: WorkerContext, agent: Agent, was: e.Prepared, fixed: Path | None
) -> None:
    """Follow an agent that now names another folder on this machine. Its seals stay as they were."""
    now, ownership = was, was.ownership or _ownership(worker, agent, tx.run_id, was.workspace)
    named = ownership.named if ownership else was.workspace
    stays = named != was.workspace and Path(was.workspace or "").is_dir()
    if fixed and str(fixed) != named and fixed.is_dir() and was.host in (None, worker.host) and not stays:
        now = was.replace(workspace=str(fixed))
        ownership = ownership and ownership.replace(named=str(fixed), restorable=False)
    if (now := now.replace(ownership=ownership)) != was:
        tx.append(now)
    if now.workspace != was.workspace:
        text = f"The workspace has moved from {was.workspace} to {now.workspace}. Its files may differ."
        tx.append(e.Noticed(guard="workspace", text=text))


def _settled(
    worker: WorkerContext, agent: Agent, run_id: str, lineage: Lineage | None, folder: Path | None
) -> e.Prepared:
    """A sub-agent that names the folder which its parent's agent names goes where its parent has gone."""
    above = lineage and lineage.ownership
    if lineage and (folder is None or (above and str(folder) in (above.named, lineage.workspace))):
        return e.Prepared(workspace=lineage.workspace, host=lineage.host, ownership=above)
    if folder is None:
        return e.Prepared(workspace=None)
    if lineage and lineage.workspace and above and above.named and folder.is_relative_to(above.named):
        folder = lineage.workspace / folder.relative_to(above.named)
    return e.Prepared(
        workspace=str(folder), host=worker.host, ownership=_ownership(worker, agent, run_id, str(folder))
    )


def _ownership(worker: WorkerContext, agent: Agent, run_id: str, folder: str | None) -> Ownership | None:
    if not worker.agents.can_write(agent):
        return None
    return Ownership(run_id=run_id, named=folder, restorable=callable(agent.workspace))


async def prepare(attempt: Attempt, _: Prepare) -> PrepareResult:
    def look(tx: Transaction) -> tuple[RunContext, Lineage | None, Place | None]:
        forked = Place.of(attempt, tx.state) if needs_preparing(tx.state) else None
        return attempt.run_context(tx.state), tx.state.lineage, forked

    run, lineage, forked = await attempt.transact(look)
    try:
        if forked:
            await in_time(attempt, restore(attempt, forked))
        prepared = None if run.prepared else await in_time(attempt, _prepare(run, lineage))
    except Exception as error:
        if forked and isinstance(error, StoreUnavailable):
            raise
        return PrepareResult(cause="failed", error=failure(run, error))

    def record(tx: Transaction) -> PrepareResult:
        if prepared and attempt.current(tx.state) and not tx.state.prepared:
            tx.append(prepared)
        return result_for(attempt.worker, tx.state.prepared)

    return await attempt.commit(record)


async def _prepare(run: RunContext, lineage: Lineage | None) -> e.Prepared:
    return await sealed(_settled(run.worker, run.agent, run.run_id, lineage, await folder_of(run)), run.agent)
