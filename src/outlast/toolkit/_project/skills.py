"""Skills in the Agent Skills format: folders whose SKILL.md begins with a name and a description in YAML."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import yaml

from outlast.base.errors import ToolError
from outlast.base.folders import open_folder
from outlast.base.text import clip, scrub
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace, permitted

from .agents_md import first_page

SKILL_FILE = "SKILL.md"
_FOLDERS = (".agents/skills", ".claude/skills")
_MAX_FOLDERS = 500
# The format's own limits.
_MAX_NAME, _MAX_DESCRIPTION = 64, 1024
_DELIMITER = re.compile(r"^---[ \t]*$", re.MULTILINE)
_ENTRY = re.compile(r"^([\w-]+):(.*(?:\n(?![\w-]+:|#).*)*)", re.MULTILINE)


class Skill(NamedTuple):
    name: str
    description: str
    folder: str
    file: str = SKILL_FILE


def find_skills(
    ctx: ToolContext, malformed: Callable[[str, str], None] = lambda *_: None
) -> dict[str, Skill]:
    """Those that the model may use, by name. `malformed` is told each other's folder, and what is wrong."""
    skills: dict[str, Skill] = {}
    for folder, file in (found for top in _FOLDERS for found in _skill_files(ctx, top)):
        if page := first_page(ctx, f"{folder}/{file}"):
            try:
                if skill := read_front_matter(page[1], folder):
                    skills.setdefault(skill.name, skill._replace(file=file))
            except ValueError as error:
                malformed(folder, str(error))
    return skills


def read_front_matter(text: str, folder: str) -> Skill | None:
    """None for a skill that is only for people to call. Raises `ValueError`."""
    before, *rest = _DELIMITER.split(text, maxsplit=2)
    if before.strip() or len(rest) < 2:
        raise ValueError('it does not begin with YAML between two lines of "---"')
    fields = _fields(rest[0])
    if fields.get("disable-model-invocation", "").lower() == "true":
        return None
    if not fields.get("description"):
        raise ValueError("it has no description")
    name = fields.get("name") or " ".join(folder.rpartition("/")[2].split())
    return Skill(name[:_MAX_NAME], clip(fields["description"], _MAX_DESCRIPTION), folder)


def _fields(header: str) -> dict[str, str]:
    """Each key's value as text, on one line."""
    fields = _texts(header)
    # Other agents take `description: Use when: ...`, so people write it. What YAML refuses stands as written.
    for entry in _ENTRY.finditer(header):
        if entry[1] not in fields:
            fields[entry[1]] = _texts(entry[0]).get(entry[1], entry[2])
    return {key: " ".join(scrub(text).split()) for key, text in fields.items()}


def _texts(source: str) -> dict[str, str]:
    """The keys whose values are text, if it is a YAML mapping."""
    # This loader makes nothing but text, lists and mappings.
    with suppress(yaml.YAMLError, RecursionError, ValueError, OverflowError):
        if isinstance(fields := yaml.load(source, yaml.BaseLoader), dict):
            return {key: text for key, text in fields.items() if isinstance(text, str)}
    return {}


def _skill_files(ctx: ToolContext, top: str) -> Iterator[tuple[str, str]]:
    """Each skill's folder and file, the least deep first. A folder that has none may group others."""
    folders, seen = [top], set()
    for path in folders:
        try:
            target = permitted(ctx, "read", path=path)
            with open_folder(Workspace(ctx).root, target) as folder:
                names = [] if target in seen else sorted(os.listdir(folder))  # noqa: PTH208
        except (ToolError, OSError):
            continue
        seen.add(target)
        if path != top and (files := [name for name in names if name.lower() == SKILL_FILE.lower()]):
            yield path, files[0]
        else:
            folders += [f"{path}/{name}" for name in names[: _MAX_FOLDERS + 1 - len(folders)]]
