"""Getting an agent's folder, which may take its own function, and sealing what its checks depend on."""

import asyncio
import os
from collections.abc import Coroutine
from pathlib import Path
from typing import Any, TypeVar

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.agent import Agent
from outlast.base.seals import hash_sealed, seals_of
from outlast.base.text import clip
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.steps import PrepareResult
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

T = TypeVar("T")

PREPARE_SECONDS = 3600


async def in_time(attempt: Attempt, work: Coroutine[Any, Any, T]) -> T:
    task = asyncio.ensure_future(work)
    if not await attempt.inflight.wait(task, PREPARE_SECONDS):
        task.cancel()
        raise TimeoutError(f"it was stopped, or took more than {PREPARE_SECONDS} s")
    return task.result()


def failure(run: RunContext, error: Exception) -> Error:
    why = run.worker.redactor.describe(error)
    message = f'The workspace of agent "{run.agent.name}" could not be prepared: {why}'
    return Error(kind="workspace", message=clip(message, 4000))


async def folder_of(run: RunContext) -> Path:
    folder = run.agent.workspace or run.workspace
    if callable(folder):
        with redacted_logs(run.worker.redactor):
            folder = await call_function(folder, run.tool_context())
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"it must be a folder, not {folder!r}")
    if not (workspace := Path(folder).resolve()).is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    return workspace


async def sealed(prepared: e.Prepared, agent: Agent) -> e.Prepared:
    if not agent.seals:
        return prepared.replace(seals=(), contract={})
    workspace = Path(prepared.workspace or "")
    seals = await call_function(seals_of, workspace, agent.all_checks)
    if not (contract := await call_function(hash_sealed, workspace, seals)):
        raise FileNotFoundError(f"its seals ({', '.join(agent.seals)}) match no file in {workspace}")
    return prepared.replace(seals=seals, contract=contract)


def result_for(worker: WorkerContext, prepared: e.Prepared | None) -> PrepareResult:
    """What the workflow needs to know of a workspace. That is nothing, unless there are several machines."""
    if not (prepared and prepared.host):
        return PrepareResult()
    movable = prepared.ownership is not None and prepared.ownership.restorable
    return PrepareResult(
        host=prepared.host,
        checkpoints=prepared.ownership is not None,
        move_after=worker.host_timeout / 6 if movable else None,
    )
