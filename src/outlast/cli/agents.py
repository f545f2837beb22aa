"""Agents from the command line: those of a file, and the default one."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import Field

from outlast.agent import Agent
from outlast.checks import Command
from outlast.core.base import Given
from outlast.core.errors import InvalidInput
from outlast.core.policy import Rules
from outlast.core.rules import Rule
from outlast.core.text import suggest
from outlast.toolkit import Sandbox

from .agent_file import AgentFile, ToolName, existing_workspace
from .checking import PathText, with_seals
from .python_file import load_agents
from .rules_file import read_rules

DEFAULT_TOOLS = ("files", "shell", "fetch", "ask_user")
INSTRUCTIONS = (
    "You work in a workspace folder. Paths are relative to it. Read a file before you change it. "
    "When the task is done, say briefly what you did."
)


class AgentOptions(Given):
    """All that is needed to build the agent of an `outlast run` again. Paths are absolute.

    With a `file`, the other fields override those of its agent, and the rules join its policy.

    Attributes:
        folder: Where the command was given, which is the workspace when nothing names one.
        rules: The file of remembered rules.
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
    checks: tuple[PathText, ...] = ()
    seals: tuple[PathText, ...] = ()

    def build(self) -> Agent:
        agents, sandbox = self._load()
        return self._adjust(self._choose(agents), sandbox)

    def build_all(self) -> list[Agent]:
        agents, sandbox = self._load()
        return [self._adjust(agent, sandbox) for agent in agents]

    def _load(self) -> tuple[list[Agent], Sandbox]:
        """The agents, and the sandbox for `checks`."""
        if self.workspace:
            existing_workspace(self.workspace)
        given = self.model_dump(mode="json", include={"model", "workspace", "tools"}, exclude_none=True)
        if self.file is None:
            if not self.model:
                raise InvalidInput("No model is chosen. Give --model PROVIDER:NAME, or set OUTLAST_MODEL.")
            default = {"name": "assistant", "instructions": INSTRUCTIONS, "tools": DEFAULT_TOOLS}
            return [AgentFile.parse(default | given, "An option").build(self.folder)], Sandbox()
        if not self.file.is_file():
            raise InvalidInput(f"There is no file {self.file}. Give a .toml or .py file that has an agent.")
        if self.file.suffix.lower() != ".toml":
            if self.tools is not None:
                raise InvalidInput(f"--tools does not go with a Python file. Choose them in {self.file}.")
            return load_agents(self.file), Sandbox()
        written = AgentFile.read(self.file, **given)
        try:
            return [written.build(self.folder)], written.sandbox
        except InvalidInput as error:
            raise InvalidInput(f"{self.file} is not valid: {error}") from None

    def _adjust(self, agent: Agent, sandbox: Sandbox) -> Agent:
        given: dict[str, Any] = self.model_dump(
            include={"model", "instructions", "workspace", "context_window"}, exclude_none=True
        )
        if self.max_output_tokens:
            given["settings"] = agent.settings.model_copy(
                update={"max_output_tokens": self.max_output_tokens}
            )
        workspace = self.workspace or agent.workspace
        if self.checks and workspace is None:
            workspace = given["workspace"] = self.folder
        commands = [Command(command, sandbox=sandbox) for command in self.checks]
        given["checks"] = with_seals([*agent.all_checks, *commands], self.seals, workspace)
        own = agent.policy
        joined = {
            "allow": (*own.allow, *self.allow),
            "ask": (*own.ask, *self.ask),
            "deny": (*own.deny, *self.deny, *self._protections(workspace)),
            "remembered": (*own.remembered, *(read_rules(self.rules) if self.rules else ())),
            "unattended": own.unattended or self.unattended,
        }
        plan_first = agent.plan_first or self.plan_first
        return dataclasses.replace(
            agent, policy=own.model_copy(update=joined), plan_first=plan_first, **given
        )

    def _protections(self, workspace: object) -> Iterator[Rule]:
        """Rules that keep the agent from writing the files that govern it, or the links that name them."""
        if not isinstance(workspace, Path):
            return
        root = workspace.resolve()
        for file in filter(None, (self.file, self.rules)):
            for path in dict.fromkeys((file.resolve(), file.parent.resolve() / file.name)):
                if path.is_relative_to(root):
                    # A wildcard stands in for each character that a rule cannot spell.
                    pattern = re.sub(r"^[~\s]|\s$|[\\\ud800-\udfff]", "?", str(path.relative_to(root)))
                    yield Rule(act="write", pattern=pattern)

    def _choose(self, agents: list[Agent]) -> Agent:
        named = {agent.name: agent for agent in agents}
        if self.name is None and len(agents) > 1:
            raise InvalidInput(
                f"{self.file} has several agents. Choose with --agent FILE:NAME: {', '.join(named)}."
            )
        if self.name is not None and self.name not in named:
            raise InvalidInput(f'{self.file} has no agent "{self.name}". {suggest(self.name, named)}')
        return agents[0] if self.name is None else named[self.name]
