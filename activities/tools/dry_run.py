"""Examining a call outside any run, with the code that a run uses."""

from pathlib import Path
from typing import Any

from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.core.policy.gate import Facts
from outlast.core.policy.policy import Gate
from outlast.core.policy.rules import Rule

from .judge import Invalid, examine


async def dry_run(
    worker: WorkerContext, agent: Agent, tool: str, arguments: str, context: Any
) -> tuple[Gate, Facts]:
    gate = Gate(agent.policy, sealed=[Rule(act="write", pattern=seal) for seal in agent.seals])
    workspace = agent.workspace.resolve() if isinstance(agent.workspace, Path) else None
    run = RunContext(
        worker=worker,
        agent=agent,
        run_id="dry-run",
        gate=gate,
        hooks=RunHooks(worker, {}),
        workspace=workspace,
        context=context,
    )
    try:
        examined = await examine(run, 0, tool, arguments)
    except Outage as outage:
        examined = Invalid(outage.message)
    if isinstance(examined, Invalid):
        raise InvalidInput(f"The call would be refused before any rule is read. {examined.problem}")
    return gate, examined.facts
