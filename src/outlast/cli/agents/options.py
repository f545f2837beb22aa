"""Agents from the command line: those of a file, and the default one."""

import dataclasses
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.extras import installed
from outlast.base.records import InputModel
from outlast.base.text import suggest
from outlast.checks import Command
from outlast.core.policy.policy import Rules
from outlast.core.policy.rules import Rule
from outlast.toolkit import Sandbox
from outlast.toolkit._mcp import ServerTools
from outlast.toolkit.context import ToolContext
from outlast.toolkit.threads import call_function

from .agent_file import AgentFile, Team, ToolName, existing_workspace, read_team
from .checks import PathText, with_seals
from .python_file import load_agents
from .rules_file import read_rules
from .worktree import Worktree

DEFAULT_TOOLS = ("files", "shell", "fetch", "ask_user", "project")
INSTRUCTIONS = (
    "You work in a workspace folder. Paths are relative to it. Read a file before you change it. "
    "When the task is done, say briefly what you did."
)


class AgentOptions(InputModel):
    """All that is needed to build the agent of an `outlast run` again. Paths are absolute.

    With a `file`, the other fields override those of its agent, and the rules join its policy.

    Attributes:
        folder: Where the command was given, which is the workspace when nothing names one.
        rules: The file of remembered rules.
        worktree: The one that was made for the run, which holds `workspace`.
        checks, seals: Commands and paths that join the agent's own. A seal may be from the workspace.
    """

    file: Path | None = None
    name: str | None = None
    model: str | None = None
    instructions: str | None = None
    workspace: Path | None = None
    folder: Path = Field(default_factory=Path.cwd)
    context_window: int | None = Field(default=None, gt=0)
    max_output_tokens: int | None = Field(default=None, gt=0)
    tools: tuple[ToolName, ...] | None = None
    plan_first: bool = False
    unattended: bool = False
    allow: Rules = ()
    ask: Rules = ()
    deny: Rules = ()
    rules: Path | None = None
    worktree: Worktree | None = None
    checks: tuple[PathText, ...] = ()
    seals: tuple[PathText, ...] = ()

    def build(self) -> Agent:
        """The chosen agent, which holds all its sub-agents. The options change only the agent itself."""
        team = self._team()
        chosen = self.choose(team.agents)

        def change(agent: Agent) -> Agent:
            return self._protect(self._adjust(agent, team.sandbox) if agent is chosen else agent, team.files)

        return _linked([chosen], team.agents, change)[0]

    def build_all(self) -> list[Agent]:
        team = self._team()
        return _linked(team.agents, team.agents, lambda agent: self._protect(agent, team.files))

    def _team(self) -> Team:
        """Its files include each `.mcp.json`, whose commands run outside the sandbox."""
        team = self._load()
        servers = (each for agent in family(team.agents) for each in agent.toolsets)
        configs = [each.config for each in servers if isinstance(each, ServerTools) and each.config]
        return team._replace(files=[*team.files, *configs])

    def _load(self) -> Team:
        if self.workspace:
            existing_workspace(self.workspace)
        given = self.model_dump(mode="json", include={"model", "workspace", "tools"}, exclude_none=True)
        if self.file is None:
            if not self.model:
                raise InvalidInput("No model is chosen. Give --model PROVIDER:NAME, or set OUTLAST_MODEL.")
            default = {"name": "assistant", "instructions": INSTRUCTIONS, "tools": default_tools()}
            return Team([AgentFile.parse(default | given, "An option").build(self.folder)], [])
        if not self.file.is_file():
            raise InvalidInput(f"There is no file {self.file}. Give a .toml or .py file that has an agent.")
        if self.file.suffix.lower() != ".toml":
            if self.tools is not None:
                raise InvalidInput(f"--tools does not go with a Python file. Choose them in {self.file}.")
            return Team(load_agents(self.file), [self.file])
        return read_team(self.file, self.folder, given)

    def _adjust(self, agent: Agent, sandbox: Sandbox) -> Agent:
        given: dict[str, Any] = self.model_dump(
            include={"model", "instructions", "workspace", "context_window"}, exclude_none=True
        )
        if self.max_output_tokens:
            given["settings"] = _limited(agent, self.max_output_tokens)
        workspace = self.workspace or agent.workspace
        if self.checks and workspace is None:
            workspace = given["workspace"] = self.folder
        commands = [Command(command, sandbox=sandbox) for command in self.checks]
        given["checks"] = with_seals([*agent.all_checks, *commands], self.seals, workspace)
        own = agent.policy
        joined = {
            "allow": (*own.allow, *self.allow),
            "ask": (*own.ask, *self.ask),
            "deny": (*own.deny, *self.deny),
            "remembered": (*own.remembered, *(read_rules(self.rules) if self.rules else ())),
            "unattended": own.unattended or self.unattended,
        }
        plan_first = agent.plan_first or self.plan_first
        return dataclasses.replace(agent, policy=own.replace(**joined), plan_first=plan_first, **given)

    def _protect(self, agent: Agent, files: Sequence[Path]) -> Agent:
        deny = (*agent.policy.deny, *self._protections(agent.workspace, files))
        return dataclasses.replace(agent, policy=agent.policy.replace(deny=deny))

    def _protections(self, workspace: object, files: Sequence[Path]) -> Iterator[Rule]:
        """Rules that keep the agent from writing the files that govern it, or the links that name them."""
        if not isinstance(workspace, Path):
            return
        root = workspace.resolve()
        for file in filter(None, dict.fromkeys((*files, self.rules))):
            for path in dict.fromkeys((file.resolve(), file.parent.resolve() / file.name)):
                if path.is_relative_to(root):
                    # A wildcard stands in for each character that a rule cannot spell.
                    pattern = re.sub(r"^[~\s]|\s$|[\\\ud800-\udfff]", "?", str(path.relative_to(root)))
                    yield Rule(act="write", pattern=pattern)

    def choose(self, agents: list[Agent]) -> Agent:
        named = {agent.name: agent for agent in agents}
        if self.name is None and len(agents) > 1 and not (self.file and self.file.suffix.lower() == ".toml"):
            below = {_name(each) for agent in agents for each in agent.subagents if _name(each) != agent.name}
            if len(tops := [agent for agent in agents if agent.name not in below]) == 1:
                return tops[0]
            raise InvalidInput(
                f"{self.file} has several agents. Choose with --agent FILE:NAME: {', '.join(named)}."
            )
        if self.name is not None and self.name not in named:
            raise InvalidInput(f'{self.file} has no agent "{self.name}". {suggest(self.name, named)}')
        return agents[0] if self.name is None else named[self.name]


def default_tools() -> list[str]:
    return [name for name in DEFAULT_TOOLS if name != "fetch" or installed("fetch")]


def family(agents: Iterable[Agent]) -> list[Agent]:
    """The agents, and all that they hold as sub-agents."""
    found = list(agents)
    for agent in found:
        found += [each for each in agent.subagents if isinstance(each, Agent) and each not in found]
    return found


def _limited(agent: Agent, tokens: int) -> object:
    """The agent's settings, or the function that gives them, with this output limit."""

    async def settings(ctx: ToolContext) -> object:
        return (await call_function(agent.functions["settings"], ctx)).replace(max_output_tokens=tokens)

    return (
        settings if "settings" in agent.functions else agent.model_settings.replace(max_output_tokens=tokens)
    )


def _linked(tops: Sequence[Agent], known: Sequence[Agent], change: Callable[[Agent], Agent]) -> list[Agent]:
    """Change each agent once, and make each hold its changed sub-agents. A name closes a cycle."""
    named = {agent.name: agent for agent in family(known)}
    done: dict[Agent, Agent] = {}

    def link(agent: Agent, above: tuple[Agent, ...]) -> Agent:
        if agent not in done:
            above = (*above, agent)
            found = (named.get(each, each) if isinstance(each, str) else each for each in agent.subagents)
            below = [
                _name(each) if isinstance(each, str) or each in above else link(each, above) for each in found
            ]
            done[agent] = dataclasses.replace(change(agent), subagents=below)
        return done[agent]

    return [link(agent, ()) for agent in tops]


def _name(agent: Agent | str) -> str:
    return agent if isinstance(agent, str) else agent.name
