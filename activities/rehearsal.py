"""Examining a call outside any run, with the code that a run uses."""

from pathlib import Path

from outlast.agent import Agent
from outlast.core.errors import InvalidInput
from outlast.core.gate import Facts
from outlast.core.policy import Gate
from outlast.core.rules import Rule

from .examine import Invalid, examine
from .host import Host
from .scope import Scope


async def rehearse(host: Host, agent: Agent, tool: str, arguments: str) -> tuple[Gate, Facts]:
    gate = Gate(agent.policy, sealed=[Rule(act="write", pattern=seal) for seal in agent.seals])
    workspace = agent.workspace.resolve() if isinstance(agent.workspace, Path) else None
    scope = Scope(host=host, agent=agent, run_id="rehearsal", gate=gate, workspace=workspace)
    examined = await examine(scope, 0, tool, arguments)
    if isinstance(examined, Invalid):
        raise InvalidInput(f"The call would be refused before any rule is read. {examined.problem}")
    return gate, examined.facts
