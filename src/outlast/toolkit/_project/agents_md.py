"""The workspace's AGENTS.md or CLAUDE.md, with the files that it imports."""

import logging
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from outlast.base.errors import ToolError
from outlast.base.folders import open_file
from outlast.toolkit._files.reading import EMPTY, PAGE_BYTES, read_page
from outlast.toolkit._files.walking import Walk, shown
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace, permitted

logger = logging.getLogger("outlast")

_NAMES = ("AGENTS.md", "CLAUDE.md", ".claude/CLAUDE.md")
_MAX_FILES = 50
_SEARCH_SECONDS = 5
_FENCED = re.compile(r"^[ \t>*+\d.-]*(`{3,}(?![^\n]*`)|~{3,}).*?(?:^[ \t>]*\1|\Z)", re.MULTILINE | re.DOTALL)
_CODE_SPAN_OR_COMMENT = re.compile(r"`[^`\n]*`|<!--(?s:.*?)-->")
_IMPORT = re.compile(r"""(?<![^\s*(\["'])@((?:\\ |[^\s#*\]])+)""")


def first_page(ctx: ToolContext, path: str) -> tuple[str, str] | None:
    """A file's resolved path and its start, as `read_file` gives it. None if it is absent or not allowed."""
    try:
        target = permitted(ctx, "read", path=path)
        file = open_file(Workspace(ctx).root, target)
    except (ToolError, OSError):
        return None
    with file:
        try:
            page = read_page(file, target, offset=1, limit=None, column=1, redactor=ctx.redactor)
        except (ToolError, OSError) as error:
            logger.warning("The model is not given %s: %s", shown(target), error)
            return None
    return (target, page.rstrip()) if page.strip() and page != EMPTY else None


def project_instructions(ctx: ToolContext) -> Iterator[str]:
    """A section for each file, and one that names the files of subfolders."""
    found = dict(islice(filter(None, (first_page(ctx, name) for name in _NAMES)), 1))
    paths, room = list(found), 2 * PAGE_BYTES
    for path in paths:
        if (room := room - len(found[path].encode())) < 0:
            yield f"The instructions go on in {shown(path)}, which there is no room for here. Read it."
            continue
        yield f"# Instructions from the workspace's {shown(path)}\n\n{found[path]}"
        for name in _imports(found[path]):
            other = len(paths) < _MAX_FILES and first_page(ctx, posixpath.join(posixpath.dirname(path), name))
            if other and other[0] not in found:
                found[other[0]] = other[1]
                paths.append(other[0])
    if nested := [shown(path) for path in _in_subfolders(ctx) if path not in found]:
        yield (
            "# Instructions in subfolders\n\nBefore you work in one of these folders, read its file. "
            "The file nearest to your work comes first.\n" + "\n".join(f"- {path}" for path in nested)
        )


def _imports(text: str) -> list[str]:
    """Each `@path` that is not in code or a comment."""
    names = _IMPORT.findall(_CODE_SPAN_OR_COMMENT.sub("", _FENCED.sub("", text)))
    return list(dict.fromkeys(name.rstrip(".,;:!?)\"'").replace("\\ ", " ") for name in names))


def _in_subfolders(ctx: ToolContext) -> list[str]:
    by_folder: dict[str, str] = {}
    with suppress(OSError):
        for entry in Walk(ctx, ".", "{AGENTS,CLAUDE}.md", seconds=_SEARCH_SECONDS):
            if entry.kind != "folder" and entry.path not in _NAMES:
                # Names come in order, so AGENTS.md is first.
                by_folder.setdefault(posixpath.dirname(entry.path), entry.path)
            if len(by_folder) == _MAX_FILES:
                break
    return list(by_folder.values())
