"""The agents that a worker serves, by name."""

from collections.abc import Iterable

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.text import clip, suggest
from outlast.core.protocol.outcomes import Error

from .errors import Outage


class UnknownAgent(Outage):
    """Another worker may have the agent, or the next deploy."""


class Agents(dict[str, Agent]):
    def __init__(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            self._add(agent)
        below = {name for agent in self.values() for name in _subagents(agent)}
        for name in below - self.keys():
            raise InvalidInput(f"A sub-agent is missing. {self.unknown(name)}")
        for agent in self.values():
            if agent.name not in below and agent.workspace is None and agent.needs_workspace:
                raise InvalidInput(agent.needs_workspace)

    def __missing__(self, name: str) -> Agent:
        raise UnknownAgent(Error(kind="unknown_agent", message=self.unknown(name)), passing=True)

    def unknown(self, name: str) -> str:
        return f'This worker has no agent "{clip(name, 80)}". {suggest(name, self)}'

    def family(self, agent: Agent) -> list[Agent]:
        """The agent, and all that it can hand tasks to, however indirectly."""
        found = [agent]
        for member in found:
            found += [self[name] for name in _subagents(member) if self[name] not in found]
        return found

    def can_write(self, agent: Agent) -> bool:
        """Whether it or one below it has a tool that may change files."""
        family = self.family(agent)
        return any(
            each.toolsets or not all(tool.read_only for tool in each.toolbox.values()) for each in family
        )

    def _add(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise InvalidInput(f"A worker serves Agents, not {agent!r}.")
        if self.setdefault(agent.name, agent) is not agent:
            raise InvalidInput(f'Two agents are named "{agent.name}". Rename one.')
        for each in agent.subagents:
            if isinstance(each, Agent):
                self._add(each)


def _subagents(agent: Agent) -> list[str]:
    return [each if isinstance(each, str) else each.name for each in agent.subagents]
