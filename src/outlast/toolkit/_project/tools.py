"""`project`: the instructions, and the tool that loads a skill."""

from collections.abc import Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from outlast.base.errors import ToolError
from outlast.base.media import Media
from outlast.base.text import clip, suggest
from outlast.toolkit._files.reading import PAGE_BYTES
from outlast.toolkit._files.tools import Count, read_file
from outlast.toolkit._files.walking import shown
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import Tool, tool

from .agents_md import logger, project_instructions
from .skills import SKILL_FILE, find_skills


def _instructions(ctx: ToolContext) -> str:
    return "\n\n".join([*project_instructions(ctx), *_catalog(ctx)])


def _catalog(ctx: ToolContext) -> Iterator[str]:
    if skills := find_skills(ctx, partial(logger.warning, "The skill in %s is left out: %s.")):
        # Where there are many, each description is cut so that every skill is named.
        each = PAGE_BYTES // len(skills)
        yield (
            "# Skills in the workspace\n\nWhen your task fits one of these, load it with read_skill first.\n"
            + "\n".join(f"- {skill.name}: {clip(skill.description, each)}" for skill in skills.values())
        )


@tool(read_only=True, needs_workspace=True, instructions=_instructions)
def read_skill(
    ctx: ToolContext, name: str, file: str = SKILL_FILE, offset: Count = 1, column: Count = 1
) -> str | Media:
    """Load a skill, if your instructions list any.

    Args:
        name: The skill's name.
        file: Another file that the skill refers to, from the skill's folder.
        offset: The first line to read.
        column: Where to start in that line.
    """
    if name not in (skills := find_skills(ctx)):
        raise ToolError(f'There is no skill "{clip(name, 80)}". {suggest(name, skills)}')
    if file.startswith("/") or ".." in PurePosixPath(file).parts:
        raise ToolError(f'"{clip(file, 200)}" is not in the skill\'s folder.')
    folder, file = skills[name].folder, skills[name].file if file == SKILL_FILE else file
    page = read_file(ctx, f"{folder}/{file}", offset=offset, column=column)
    return f"[The skill's paths are from {shown(folder)}/.]\n{page}" if isinstance(page, str) else page


def project() -> Tool[..., Any]:
    """Give the model the workspace's `AGENTS.md`, or else its `CLAUDE.md`, and its skills.

    They are read once, before a run's first turn. A skill's body is loaded when the model asks for it.
    """
    return read_skill
