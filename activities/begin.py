"""Opening a run: reading its input, and preparing its workspace."""

import asyncio
import os
from pathlib import Path

from temporalio import activity

from outlast.agent import Agent
from outlast.core import entries as e
from outlast.core.budget import Budget
from outlast.core.errors import InvalidInput, RunExists
from outlast.core.inputs import RunInput, check_run_id
from outlast.core.outcomes import Error
from outlast.core.steps import Begin, Begun, Prepare, Turned, mark_of
from outlast.core.text import describe
from outlast.store.journal import Transaction
from outlast.toolkit.threads import call_function

from .attempts import Attempt
from .homeostat import sense
from .scope import Scope
from .seals import hash_sealed

PREPARE_SECONDS = 3600


async def begin(attempt: Attempt, step: Begin) -> Begun:
    host, store_id = attempt.host, await attempt.host.store.id()
    try:
        check_run_id(attempt.run_id)
        given = RunInput.parse(await attempt.unpack(step.payload), "The run's input")
    except InvalidInput as error:
        return Begun(error=Error(kind="invalid_input", message=str(error)))
    if given.store not in (None, store_id):
        message = (
            f"The caller reads another store than the worker's {host.store}. Give both one OUTLAST_STORE."
        )
        return Begun(error=Error(kind="wrong_store", message=message))
    task_queue = activity.info().task_queue

    def open_segment(tx: Transaction) -> Begun:
        if tx.begun and tx.state.segment.started.execution != step.execution:
            raise RunExists(tx.run_id)
        agent = host.agents.get(given.agent)
        if not tx.begun:
            tx.append(_started(tx, given, agent, step.execution, task_queue))
            sense(tx, agent)
            if agent and not callable(agent.workspace) and not agent.seals and not _missing(agent.workspace):
                tx.append(e.Prepared(workspace=_resolved(agent.workspace)))
        started = tx.state.segment.started
        unknown = Error(kind="unknown_agent", message=host.unknown(started.agent)) if agent is None else None
        return Begun(
            segment=started.segment,
            store=mark_of(store_id),
            rollover_events=host.rollover_events,
            deadline_at=started.deadline_at,
            prepare=not tx.state.prepared,
            error=unknown or (agent and _unpriced(agent, started.budget)),
        )

    try:
        return await host.store.journal.transact(attempt.run_id, open_segment, create=True)
    except RunExists as error:
        return Begun(error=Error(kind="run_exists", message=str(error)))


def _started(
    tx: Transaction, given: RunInput, agent: Agent | None, execution: str, task_queue: str
) -> e.Started:
    budget = (agent.budget if agent else Budget()).overridden_by(given.budget).or_default()
    return e.Started(
        segment=1,
        execution=execution,
        task_queue=task_queue,
        agent=given.agent,
        model=agent and agent.models[0].name,
        task=given.task,
        budget=budget,
        deadline_at=budget.deadline_from(tx.now),
        policy=given.policy,
        context=given.context,
        labels=given.labels or {},
    )


def _unpriced(agent: Agent, budget: Budget) -> Error | None:
    for model in agent.models if budget.usd is not None else ():
        if model.prices(0) is None:
            message = (
                f'Agent "{agent.name}" has a usd budget, but "{model.name}" has no known price. '
                "Give it prices, or use a token budget."
            )
            return Error(kind="invalid_input", message=message)
    return None


async def prepare(attempt: Attempt, _: Prepare) -> Turned:
    scope = await attempt.transact(lambda tx: None if tx.state.prepared else Scope.of(attempt.host, tx.state))
    if scope is None:
        return Turned()
    task = asyncio.ensure_future(_workspace(scope))
    try:
        if not await attempt.flight.wait(task, PREPARE_SECONDS):
            task.cancel()
            raise TimeoutError(f"it was stopped, or took more than {PREPARE_SECONDS} s")
        prepared = task.result()
    except Exception as error:
        message = f'The workspace of agent "{scope.agent.name}" could not be prepared: {describe(error)}'
        return Turned(cause="failed", error=Error(kind="workspace", message=message[:4000]))

    def record(tx: Transaction) -> Turned:
        if attempt.current(tx.state) and not tx.state.prepared:
            tx.append(prepared)
        return Turned()

    return await attempt.commit(record)


async def _workspace(scope: Scope) -> e.Prepared:
    folder = scope.agent.workspace
    if callable(folder):
        folder = await call_function(folder, scope.tool_context())
        if not isinstance(folder, str | os.PathLike):
            raise TypeError(f"its function must return a folder, not {folder!r}")
    if _missing(folder):
        raise NotADirectoryError(f"{folder} is not a folder")
    workspace, seals = _resolved(folder), scope.agent.seals
    contract = await call_function(hash_sealed, Path(workspace), seals) if workspace and seals else {}
    if seals and not contract:
        raise FileNotFoundError(f"its seals ({', '.join(seals)}) match no file in {workspace}")
    return e.Prepared(workspace=workspace, seals=seals, contract=contract)


def _missing(folder: str | os.PathLike[str] | None) -> bool:
    return folder is not None and not Path(folder).is_dir()


def _resolved(folder: str | os.PathLike[str] | None) -> str | None:
    return None if folder is None else str(Path(folder).resolve())
