"""Agents from the command line: those of a file, and the default one."""

import dataclasses
import importlib.machinery
import importlib.util
import sys
import traceback
from pathlib import Path
from typing import Any

from pydantic import Field, ValidationError

from outlast.agent import Agent
from outlast.core.base import Given, explain
from outlast.core.errors import InvalidInput
from outlast.core.text import describe, suggest
from outlast.toolkit import files

INSTRUCTIONS = (
    "You work on the files in a workspace folder. Paths are relative to it. Read a file before you change "
    "it. When the task is done, say briefly what you did."
)


class AgentOptions(Given):
    """All that is needed to build the agent of an `outlast run` again. Paths are absolute.

    With a `file`, the other fields override those of its agent.
    """

    file: Path | None = None
    name: str | None = None
    model: str | None = None
    instructions: str | None = None
    workspace: Path | None = None
    context_window: int | None = Field(default=None, gt=0)
    max_output_tokens: int | None = Field(default=None, gt=0)

    def build(self) -> Agent:
        if self.workspace and not self.workspace.is_dir():
            raise InvalidInput(f"The workspace {self.workspace} is not a folder. Create it, or give another.")
        given: dict[str, Any] = self.model_dump(
            exclude={"file", "name", "max_output_tokens"}, exclude_none=True
        )
        if self.file:
            agent = self._choose(load_agents(self.file))
        elif self.model:
            agent = Agent(
                "assistant",
                model=self.model,
                instructions=INSTRUCTIONS,
                tools=[files()],
                workspace=self.workspace,
            )
        else:
            raise InvalidInput("No model is chosen. Give --model PROVIDER:NAME, or set OUTLAST_MODEL.")
        if self.max_output_tokens:
            given["settings"] = agent.settings.model_copy(
                update={"max_output_tokens": self.max_output_tokens}
            )
        return dataclasses.replace(agent, **given)

    def _choose(self, agents: list[Agent]) -> Agent:
        named = {agent.name: agent for agent in agents}
        if self.name is None and len(agents) > 1:
            raise InvalidInput(
                f"{self.file} has several agents. Choose with --agent FILE:NAME: {', '.join(named)}."
            )
        if self.name is not None and self.name not in named:
            raise InvalidInput(f'{self.file} has no agent "{self.name}". {suggest(self.name, named)}')
        return agents[0] if self.name is None else named[self.name]


def load_agents(file: Path) -> list[Agent]:
    """Run a Python file, and return the agents among its globals and in its lists."""
    if not file.is_file():
        raise InvalidInput(f"There is no file {file}. Give a Python file that defines an Agent.")
    found: dict[Agent, None] = {}
    for value in list(_run(file.resolve()).values()):
        items = value if isinstance(value, list | tuple) else [value]
        found.update((item, None) for item in items if isinstance(item, Agent))
    if not found:
        raise InvalidInput(f'{file} defines no Agent. Add one at its top level: agent = Agent("name", ...).')
    return list(found)


def _run(file: Path) -> dict[str, object]:
    # Under its own name, a neighbour that imports the file gets this copy. It must not hide a library.
    own_name = file.stem.isidentifier() and file.stem not in sys.modules
    if own_name and (other := importlib.util.find_spec(file.stem)):
        own_name = other.origin == str(file)
    name = file.stem if own_name else "outlast_agent_file"
    loader = importlib.machinery.SourceFileLoader(name, str(file))
    spec = importlib.util.spec_from_file_location(name, file, loader=loader)
    assert spec
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(file.parent))
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        lines = [
            frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(file)
        ]
        place = f", line {lines[-1]}" if lines else ""
        cause = f"{error.title}: {explain(error)}" if isinstance(error, ValidationError) else describe(error)
        raise InvalidInput(f"Cannot load {file}{place}: {cause}") from error
    return vars(module)
