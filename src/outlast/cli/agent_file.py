"""An agent as a TOML file."""

import os
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, field_validator

from outlast import toolkit
from outlast.agent import Agent, ToolItem
from outlast.core.base import Given
from outlast.core.budget import Budget
from outlast.core.errors import InvalidInput
from outlast.core.guards.settings import Guards
from outlast.core.policy import Policy
from outlast.core.text import clip, suggest
from outlast.models import ModelSettings
from outlast.toolkit import Sandbox

from .checking import CheckTable, PathText
from .texts import read_text

# Each takes the file, so that it can read its own table.
BUILT_IN: dict[str, Callable[["AgentFile"], ToolItem]] = {
    "files": lambda _: toolkit.files(),
    "shell": lambda file: toolkit.shell(file.sandbox),
    "fetch": lambda _: toolkit.fetch(),
    "ask_user": lambda _: toolkit.ask_user(),
    "todo": lambda _: toolkit.todo(),
}


def _built_in(name: str) -> str:
    if name not in BUILT_IN:
        raise ValueError(f'unknown tool "{clip(name, 80)}". {suggest(name, BUILT_IN)}')
    return name


ToolName = Annotated[str, AfterValidator(_built_in)]


class AgentFile(Given):
    """The keys of the file. Those that `Agent` has too are passed to it as they are."""

    name: str
    model: str
    instructions: str = ""
    workspace: PathText | None = None
    plan_first: bool = Field(default=False, strict=True)
    context_window: int | None = Field(default=None, gt=0, strict=True)
    tools: tuple[ToolName, ...] = ()
    sandbox: Sandbox = Sandbox()
    policy: Policy = Policy()
    budget: Budget = Budget()
    checks: tuple[CheckTable, ...] = ()
    guards: Guards = Guards()
    settings: ModelSettings = ModelSettings()

    @field_validator("checks", mode="before")
    @classmethod
    def _is_a_list(cls, checks: object) -> object:
        if isinstance(checks, dict):
            raise ValueError("write each check as [[checks]], with two brackets")
        return checks

    @classmethod
    def read(cls, file: Path, **overrides: object) -> Self:
        """The file, with its workspace made absolute."""
        text = read_text(file)
        try:
            keys = tomllib.loads(text)
        except (ValueError, RecursionError) as error:
            last = text.rstrip("\n").count("\n") + 1
            problem = str(error).replace("at end of document", f"at the end, line {last}")
            raise InvalidInput(f"{file} is not valid TOML: {clip(problem, 300)}.") from None
        found = cls.parse({"name": file.stem, **keys, **overrides}, str(file))
        # An unknown ~user stays as it is, and is reported as a folder that does not exist.
        workspace = found.workspace and str(file.absolute().parent / os.path.expanduser(found.workspace))  # noqa: PTH111
        return found.model_copy(update={"workspace": workspace})

    def build(self, folder: Path) -> Agent:
        """`folder` is the workspace unless the file gives one."""
        keys = {name: value for name, value in self if name in Agent.__dataclass_fields__}
        keys["tools"] = [BUILT_IN[name](self) for name in dict.fromkeys(self.tools)]
        keys["workspace"] = workspace = existing_workspace(Path(self.workspace or folder))
        keys["checks"] = [table.build(workspace, self.sandbox) for table in self.checks]
        return Agent(**keys)


def existing_workspace(folder: Path) -> Path:
    if not folder.is_dir():
        raise InvalidInput(f"The workspace {folder} is not a folder. Create it, or give another.")
    return folder
