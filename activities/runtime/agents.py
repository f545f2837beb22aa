"""The agents that a worker serves, by name."""

from collections.abc import Iterable

from outlast.agent import Agent, named
from outlast.base.errors import InvalidInput
from outlast.base.text import clip, suggest
from outlast.core.protocol.inputs import ChangedAgent
from outlast.core.protocol.outcomes import Error

from .errors import Outage
from .versions import version_of


class UnknownAgent(Outage):
    """Another worker may have the agent, or the next deploy."""


class Agents(dict[str, Agent]):
    def __init__(self, agents: Iterable[Agent]) -> None:
        for agent in agents:
            self._add(agent)
        # Read now, since the source files may be replaced under a worker that is still running.
        self.versions = {name: version_of(agent) for name, agent in self.items()}
        below = {name for agent in self.values() for name in _reachable(agent)}
        for name in below - self.keys():
            raise InvalidInput(f"A sub-agent, or an agent to hand off to, is missing. {self.unknown(name)}")
        for agent in self.values():
            if agent.name not in below and agent.workspace is None and agent.needs_workspace:
                raise InvalidInput(agent.needs_workspace)
            for name, _ in named(agent.handoffs):
                _check_handoff(agent, self[name], top=agent.name not in below)

    def __missing__(self, name: str) -> Agent:
        raise UnknownAgent(Error(kind="unknown_agent", message=self.unknown(name)), passing=True)

    def unknown(self, name: str) -> str:
        return f'This worker has no agent "{clip(name, 80)}". {suggest(name, self)}'

    def check_copy(self, name: str, overrides: Iterable[str]) -> None:
        """Refuse a caller's copy of an agent. Only names are compared, since a deploy may change values."""
        if (agent := self.get(name)) and (lost := [each for each in overrides if each not in agent.changed]):
            raise ChangedAgent(name, lost)

    def have_hook(self, event: str, names: Iterable[str] | None = None) -> bool:
        """Whether any of these agents, or else any at all, has a hook for the event."""
        agents = self.values() if names is None else filter(None, map(self.get, names))
        return any(event in agent.hook_events for agent in agents)

    def family(self, agent: Agent) -> list[Agent]:
        """The agent, and all that it can hand tasks or its run to, however indirectly."""
        found = [agent]
        for member in found:
            found += [self[name] for name in _reachable(member) if self[name] not in found]
        return found

    def reachable_from(self, name: str) -> list[str]:
        """The names in an agent's family, or none if the worker lacks it."""
        return [member.name for member in self.family(self[name])] if name in self else []

    def can_write(self, agent: Agent) -> bool:
        """Whether it or one below it has a tool that may change files."""
        family = self.family(agent)
        return any(
            "tools" in each.functions
            or each.toolsets
            or not all(tool.read_only for tool in each.toolbox.values())
            for each in family
        )

    def _add(self, agent: Agent) -> None:
        if not isinstance(agent, Agent):
            raise InvalidInput(f"A worker serves Agents, not {agent!r}.")
        if self.setdefault(agent.name, agent) is not agent:
            raise InvalidInput(f'Two agents are named "{agent.name}". Rename one.')
        for each in (*agent.subagents, *agent.handoffs):
            if isinstance(each, Agent):
                self._add(each)


def _reachable(agent: Agent) -> list[str]:
    return [name for name, _ in named([*agent.subagents, *agent.handoffs])]


def _check_handoff(source: Agent, target: Agent, *, top: bool) -> None:
    """A run's workspace and seals are fixed as it begins, and its caller expects one type of answer."""
    lacks_workspace = top and target.needs_workspace and source.workspace is None
    other_workspace = top and target.workspace not in (None, source.workspace)
    for differs, what in (
        (lacks_workspace or other_workspace, "workspace"),
        (not set(target.seals) <= set(source.seals), "seals"),
        ((target.output or str) != (source.output or str), "output"),
    ):
        if differs:
            raise InvalidInput(
                f'Agent "{source.name}" hands off to "{target.name}", so give both the same {what}.'
            )
