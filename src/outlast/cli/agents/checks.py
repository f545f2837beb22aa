"""Checks as people write them: in an agent file, and with `--check` and `--seal`."""

import copy
import os
import re
from collections.abc import Iterable, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from outlast.agent import Agent
from outlast.base.errors import InvalidInput
from outlast.base.records import Duration, InputModel
from outlast.base.text import clip
from outlast.checks import Check, Command, FileContains, FilesExist, Review
from outlast.core.policy.rules import Rule
from outlast.toolkit import Sandbox

PathText = Annotated[str, Field(pattern=r"^[^\x00]+$")]
Paths = Annotated[tuple[PathText, ...], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)]

# The key that names each kind of check, and the options that it takes besides `seal`.
_KINDS = {
    "command": {"timeout"},
    "files_exist": set(),
    "file_contains": {"text", "pattern"},
    "review": {"files"},
}


class CheckTable(InputModel):
    """One `[[checks]]` table."""

    command: PathText | None = None
    timeout: Duration = timedelta(minutes=10)
    files_exist: Paths = ()
    file_contains: PathText | None = None
    text: str = Field(default="", min_length=1)
    pattern: str = Field(default="", min_length=1)
    review: str | None = None
    files: Paths = ()
    seal: Paths = ()

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str) -> str:
        try:
            re.compile(pattern)
        except (re.error, OverflowError) as error:
            raise ValueError(f"it is not a regular expression: {error}") from None
        return pattern

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        kinds = [kind for kind in _KINDS if kind in self.model_fields_set]
        if len(kinds) != 1:
            raise ValueError(f"each [[checks]] table needs exactly one of {', '.join(_KINDS)}")
        if stray := self.model_fields_set - {"seal", kinds[0], *_KINDS[kinds[0]]}:
            raise ValueError(f'"{min(stray)}" does not go with {kinds[0]}')
        if self.file_contains and bool(self.text) == bool(self.pattern):
            raise ValueError("file_contains needs either text or pattern")
        return self

    def build(self, workspace: Path, sandbox: Sandbox) -> Check:
        seal = _patterns(self.seal, workspace)
        if self.command is not None:
            return Command(self.command, seal=seal, timeout=self.timeout, sandbox=sandbox)
        if self.review is not None:
            return Review(self.review, files=self.files, seal=seal)
        if self.file_contains is not None:
            wanted = self.text or re.compile(self.pattern, re.MULTILINE)
            return FileContains(self.file_contains, wanted, seal=seal)
        return FilesExist(self.files_exist, seal=seal)


def with_seals(checks: Sequence[Check], seals: Sequence[str], workspace: object) -> Sequence[Check]:
    """A run's seals are those of all its checks, so the last one carries these."""
    if not seals:
        return checks
    if not checks:
        raise InvalidInput("--seal protects what a check depends on, and there is no check. Add --check CMD.")
    last = copy.copy(checks[-1])
    last.seal += _patterns(seals, workspace)
    return [*checks[:-1], last]


def require_sandbox(agent: Agent) -> None:
    """Without this, the run would be paid for and then fail a check that could never run."""
    for check in agent.all_checks:
        if isinstance(check, Command) and (why := (check.sandbox or Sandbox()).shortfall()):
            raise InvalidInput(
                f'The check "{check.name}" runs code that the agent wrote, and {why}. '
                "In an agent file, Sandbox.external() is `isolated = true` under [sandbox]."
            )


def _patterns(seals: Iterable[str], workspace: object) -> tuple[str, ...]:
    return tuple(
        Rule.parse(f"write:{_from_workspace(seal, workspace)}", f'The seal "{clip(seal, 200)}"').pattern
        for seal in seals
    )


def _from_workspace(seal: str, workspace: object) -> str:
    path = Path(os.path.expanduser(seal))  # noqa: PTH111
    if not path.is_absolute():
        return seal
    if isinstance(workspace, Path):
        # Only the way to the workspace is resolved: a link inside it is sealed under its own name.
        root = os.path.realpath(workspace)
        for start in (*reversed(path.parents), path):
            if os.path.realpath(start) == root:
                return str(path.relative_to(start))
    raise InvalidInput(
        f'The seal "{clip(seal, 200)}" is not inside the workspace. Give a path from the workspace.'
    )
