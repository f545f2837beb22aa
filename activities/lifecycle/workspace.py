"""Preparing a run's workspace, and sealing what its checks depend on."""

import asyncio
import os
from pathlib import Path

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.activities.seals import hash_sealed
from outlast.agent import Agent
from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import Prepare, TurnResult
from outlast.store.journal import Transaction
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

PREPARE_SECONDS = 3600


def prepare_at_once(tx: Transaction, host: WorkerContext, agent: Agent) -> None:
    """Save the run a step, where there is nothing to do but name the folder."""
    folder, lineage = agent.workspace, tx.state.lineage
    if agent.seals or callable(folder):
        return
    if folder is None:
        tx.append(e.Prepared(workspace=lineage and lineage.workspace, host=lineage and lineage.host))
    elif Path(folder).is_dir():
        tx.append(e.Prepared(workspace=str(Path(folder).resolve()), host=host.name))


async def prepare(attempt: Attempt, _: Prepare) -> TurnResult:
    scope = await attempt.transact(lambda tx: RunContext.of(attempt.host, tx.state))
    task = asyncio.ensure_future(_prepare(scope)) if scope.prepared is None else None
    try:
        if task and not await attempt.flight.wait(task, PREPARE_SECONDS):
            task.cancel()
            raise TimeoutError(f"it was stopped, or took more than {PREPARE_SECONDS} s")
        prepared = task.result() if task else None
    except Exception as error:
        why = attempt.host.redactor.describe(error)
        message = f'The workspace of agent "{scope.agent.name}" could not be prepared: {why}'
        return TurnResult(cause="failed", error=Error(kind="workspace", message=clip(message, 4000)))

    def record(tx: Transaction) -> TurnResult:
        if prepared and attempt.current(tx.state) and not tx.state.prepared:
            tx.append(prepared)
        return TurnResult(host=tx.state.prepared and tx.state.prepared.host)

    return await attempt.commit(record)


async def _prepare(scope: RunContext) -> e.Prepared:
    folder, seals = scope.agent.workspace or scope.workspace, scope.agent.seals
    if callable(folder):
        with redacted_logs(scope.host.redactor):
            folder = await call_function(folder, scope.tool_context())
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"it must be a folder, not {folder!r}")
    if not (workspace := Path(folder).resolve()).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    contract = await call_function(hash_sealed, workspace, seals) if seals else {}
    if seals and not contract:
        raise FileNotFoundError(f"its seals ({', '.join(seals)}) match no file in {workspace}")
    return e.Prepared(workspace=str(workspace), host=scope.host.name, seals=seals, contract=contract)
