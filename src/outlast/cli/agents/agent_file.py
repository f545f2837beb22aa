"""An agent as a TOML file."""

import os
import tomllib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator, Field, ValidationInfo, field_validator

from outlast import toolkit
from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.records import Duration, InputModel
from outlast.base.text import clip, suggest
from outlast.base.text_files import read_text
from outlast.core.guards.settings import Guards
from outlast.core.policy.policy import Policy
from outlast.core.protocol.lineage import MAX_IN_TREE
from outlast.core.spending.budget import Budget
from outlast.core.spending.caps import Allowance, Cap
from outlast.models import ModelSettings
from outlast.toolkit import Sandbox
from outlast.toolkit._mcp import ServerTable, ServerTools
from outlast.toolkit.items import ToolItem

from .checks import CheckTable, PathText

# Each takes the file, so that it can read its own table.
BUILT_IN: dict[str, Callable[["AgentFile"], ToolItem]] = {
    "files": lambda _: toolkit.files(),
    "shell": lambda file: toolkit.shell(file.sandbox, timeout=file.shell_timeout),
    "fetch": lambda _: toolkit.fetch(),
    "ask_user": lambda _: toolkit.ask_user(),
    "project": lambda _: toolkit.project(),
    "todo": lambda _: toolkit.todo(),
    "wait": lambda _: toolkit.wait(),
}


def _built_in(name: str) -> str:
    if name not in BUILT_IN:
        raise ValueError(f'unknown tool "{clip(name, 80)}". {suggest(name, BUILT_IN)}')
    return name


ToolName = Annotated[str, AfterValidator(_built_in)]


class AgentFile(InputModel):
    """The keys of the file. Those that `Agent` has too are passed to it as they are."""

    name: str
    model: str
    instructions: str = ""
    description: str = ""
    version: str | None = None
    subagents: tuple[PathText, ...] = ()
    workspace: PathText | None = None
    plan_first: bool = Field(default=False, strict=True)
    context_window: int | None = Field(default=None, gt=0, strict=True)
    tools: tuple[ToolName, ...] = ()
    mcp: tuple[ServerTable, ...] = ()
    mcp_config: PathText | None = None
    sandbox: Sandbox = Sandbox()
    shell_timeout: Duration | None = None
    policy: Policy = Policy()
    budget: Budget = Budget()
    caps: tuple[Allowance, ...] = ()
    checks: tuple[CheckTable, ...] = ()
    guards: Guards = Guards()
    settings: ModelSettings = ModelSettings()

    @field_validator("caps", "checks", "mcp", mode="before")
    @classmethod
    def _is_a_list(cls, tables: object, info: ValidationInfo) -> object:
        if isinstance(tables, dict):
            what = "server" if info.field_name == "mcp" else str(info.field_name).removesuffix("s")
            raise ValueError(f"write each {what} as [[{info.field_name}]], with two brackets")
        return tables

    @classmethod
    def read(cls, file: Path, defaults: Mapping[str, object], overrides: Mapping[str, object]) -> Self:
        """The file, with its paths made absolute."""
        text = read_text(file)
        try:
            keys = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            last = text.rstrip("\n").count("\n") + 1
            problem = str(error).replace("at end of document", f"at the end, line {last}")
            raise InvalidInput(f"{file} is not valid TOML: {clip(problem, 300)}.") from None
        found = cls.parse({"name": file.stem, **defaults, **keys, **overrides}, str(file))

        def absolute(path: str) -> str:
            # An unknown ~user stays as it is, and is reported as a path that does not exist.
            return str(file.absolute().parent / os.path.expanduser(path))  # noqa: PTH111

        workspace, subagents = found.workspace and absolute(found.workspace), map(absolute, found.subagents)
        servers = tuple(
            table.replace(cwd=Path(absolute(str(table.cwd or ".")))) if table.command else table
            for table in found.mcp
        )
        config = found.mcp_config and absolute(found.mcp_config)
        return found.replace(workspace=workspace, subagents=tuple(subagents), mcp=servers, mcp_config=config)

    def build(self, folder: Path, subagents: Sequence[str] = (), *, below: bool = False) -> Agent:
        """Unless the file gives a workspace, it is `folder`, or for an agent `below` another its parent's."""
        keys = {name: value for name, value in self if name in Agent.__dataclass_fields__}
        keys["tools"] = [BUILT_IN[name](self) for name in dict.fromkeys(self.tools)]
        keys["tools"] += map(ServerTools, self.mcp)
        keys["tools"] += toolkit.mcp_config(self.mcp_config) if self.mcp_config else []
        workspace = existing_workspace(Path(self.workspace or folder))
        keys["workspace"] = None if below and not self.workspace else workspace
        keys["checks"] = [table.build(workspace, self.sandbox) for table in self.checks]
        keys["caps"] = [Cap(**dict(table)) for table in self.caps]
        keys["subagents"] = subagents
        return Agent(**keys)


class Team(NamedTuple):
    """Agents, the files that define them, and the sandbox for checks that join the first."""

    agents: list[Agent]
    files: list[Path]
    sandbox: Sandbox = Sandbox()


def read_team(first: Path, folder: Path, overrides: Mapping[str, object]) -> Team:
    """The agent of a file, and those of all the files that it leads to. They name each other."""
    top = AgentFile.read(first, {}, overrides)
    found, files, agents = {first.resolve(): top}, [first], []
    todo = [(first, top, folder)]
    for file, written, inherited in todo:
        names = []
        for path in map(Path, written.subagents):
            if path.suffix.lower() != ".toml" or not path.is_file():
                raise InvalidInput(f"{file} is not valid: subagents: there is no .toml file {path}.")
            if path.resolve() not in found:
                if len(found) > MAX_IN_TREE:
                    raise InvalidInput(f"{first} leads to more than {MAX_IN_TREE} sub-agents. Name fewer.")
                other = found[path.resolve()] = AgentFile.read(path, {"model": written.model}, {})
                if twin := next((each for each, read, _ in todo if read.name == other.name), None):
                    raise InvalidInput(f'{twin} and {path} are both named "{other.name}". Rename one.')
                todo.append((path, other, Path(written.workspace or inherited)))
            files.append(path)
            names.append(found[path.resolve()].name)
        try:
            agents.append(written.build(inherited, list(dict.fromkeys(names)), below=written is not top))
        except InvalidInput as error:
            raise InvalidInput(f"{file} is not valid: {error}") from None
    return Team(agents, files, top.sandbox)


def existing_workspace(folder: Path) -> Path:
    if not folder.is_dir():
        raise InvalidInput(f"The workspace {folder} is not a folder. Create it, or give another.")
    return folder
