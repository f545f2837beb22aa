"""The five file tools, and what each tells the gate that it would do."""

import os
import threading
from collections.abc import Callable
from typing import Annotated, Any

from pydantic import Field

from outlast.base.errors import ToolError
from outlast.base.folders import open_file, replace_file
from outlast.base.media import Media
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import Workspace, path_subject, permitted
from outlast.toolkit.tool import Intent, Tool, tool

from .editing import MAX_BYTES, diff, edited, keep_credentials, overwritten
from .errors import explained
from .reading import is_binary, not_text, read_image, read_page
from .searching import listing, search
from .versions import check_unchanged, note
from .walking import Walk

Count = Annotated[int, Field(ge=1)]
Pattern = Annotated[str, Field(max_length=2000)]

# Runs that share a workspace on one worker must not lose each other's edits.
_LOCKS = [threading.Lock() for _ in range(64)]


def _would_read(ctx: ToolContext, *, path: str = ".", **_: Any) -> Intent:
    return Intent(subjects=(path_subject(ctx, "read", path),))


def _would_write(ctx: ToolContext, *, path: str, content: str) -> Intent:
    def change(target: str, old: bytes) -> bytes:
        check_unchanged(ctx, target, old, replacing=True)
        return overwritten(old, content)

    subjects = (path_subject(ctx, "write", path),)
    return Intent(subjects=subjects, preview=lambda: _preview(ctx, path, _existing, change, content))


def _would_edit(
    ctx: ToolContext, *, path: str, old_text: str, new_text: str, replace_all: bool = False
) -> Intent:
    """An edit is also a read, because its replies tell what the file holds."""

    def change(_: str, old: bytes) -> bytes:
        return edited(old, old_text, new_text, replace_all=replace_all)[0]

    subjects = path_subject(ctx, "write", path), path_subject(ctx, "read", path)
    return Intent(subjects=subjects, preview=lambda: _preview(ctx, path, _editable, change, new_text))


def _preview(
    ctx: ToolContext,
    path: str,
    load: Callable[[str, str], bytes],
    change: Callable[[str, bytes], bytes],
    written: str,
) -> str:
    try:
        subject = path_subject(ctx, "read", path)
        if subject.barred or ctx.judge(subject).effect == "deny":
            return f"No diff, because {subject} is denied."
        with explained("write", target := subject.target):
            old = load(Workspace(ctx).root, target)
        note(ctx, target, old, old, whole=False)
        keep_credentials(old, new := change(target, old), written, ctx.redactor)
        return diff(target, old, new)
    except ToolError as error:
        return f"As things stand, this call will fail. {error}"


def _existing(root: str, target: str) -> bytes:
    try:
        with open_file(root, target) as file:
            return file.read(MAX_BYTES)
    except FileNotFoundError:
        return b""


def _editable(root: str, target: str) -> bytes:
    with open_file(root, target) as file:
        size = os.fstat(file.fileno()).st_size
        if is_binary(file.peek()):
            raise not_text(target, size)
        if size > MAX_BYTES or len(data := file.read(MAX_BYTES + 1)) > MAX_BYTES:
            raise ToolError(
                f'"{target}" has {size:,} bytes, and edit_file takes at most {MAX_BYTES >> 20} MiB.'
            )
        return data


def _lock(root: str, target: str) -> threading.Lock:
    return _LOCKS[hash((root, target)) % len(_LOCKS)]


@tool(read_only=True, needs_workspace=True, intent=_would_read)
def read_file(
    ctx: ToolContext, path: str, offset: Count = 1, limit: Count | None = None, column: Count = 1
) -> str | Media:
    """Read a text file, or look at an image. Long text comes in pages, each with a note on how to continue.

    Args:
        path: From the workspace.
        offset: The first line to read.
        limit: The most lines to read.
        column: Where to start in the first line. Only for lines longer than a page.
    """
    target = permitted(ctx, "read", path=path)
    with explained("read", target), open_file(Workspace(ctx).root, target) as file:
        note(ctx, target, data := file.read(MAX_BYTES), data, whole=True)
        file.seek(0)
        return read_image(file, target, ctx.redactor) or read_page(
            file, target, offset=offset, limit=limit, column=column, redactor=ctx.redactor
        )


@tool(idempotent=True, private=False, sends=False, needs_workspace=True, intent=_would_write)
def write_file(ctx: ToolContext, path: str, content: str) -> str:
    """Create a text file, with any missing folders, or replace all of one. To change a part, use edit_file.

    Args:
        path: From the workspace.
        content: The whole text.
    """
    root, target = Workspace(ctx).root, permitted(ctx, "write", path=path)
    if path.endswith("/"):
        raise ToolError(f'"{path}" names a folder. Give a file\'s path, and its folders are made for it.')
    with explained("write", target), _lock(root, target):
        old = _existing(root, target)
        keep_credentials(old, data := overwritten(old, content), content, ctx.redactor)
        # After a crash, the file may have changed because this very call wrote it.
        if data != old:
            check_unchanged(ctx, target, old, replacing=True)
        replace_file(root, target, data)
    note(ctx, target, old, data, whole=True)
    recoded = " It was binary or in another encoding, and is UTF-8 now." * is_binary(old)
    return f"Wrote {len(data):,} bytes to {target}.{recoded}"


@tool(repeatable=True, sends=False, needs_workspace=True, intent=_would_edit)
def edit_file(
    ctx: ToolContext,
    path: str,
    old_text: Annotated[str, Field(min_length=1)],
    new_text: str,
    replace_all: bool = False,
) -> str:
    """Replace exact text in a file.

    Args:
        path: From the workspace.
        old_text: The text as read_file shows it, with its indentation. It must occur exactly once.
        new_text: What takes its place.
        replace_all: Replace every occurrence instead.
    """
    root, target = Workspace(ctx).root, permitted(ctx, "write", "read", path=path)
    with explained("edit", target), _lock(root, target):
        check_unchanged(ctx, target, old := _editable(root, target), replacing=False)
        data, count = edited(old, old_text, new_text, replace_all=replace_all)
        keep_credentials(old, data, new_text, ctx.redactor)
        replace_file(root, target, data)
    note(ctx, target, old, data, whole=False)
    return f"Replaced {count:,} {'match' if count == 1 else 'matches'} in {target}."


@tool(read_only=True, needs_workspace=True, intent=_would_read)
def list_files(ctx: ToolContext, path: str = ".", pattern: Pattern | None = None) -> str:
    """List what is under a folder, at any depth. Git-ignored files and caches are left out.

    Args:
        path: From the workspace.
        pattern: A glob, such as "*.py" or "src/**/*.{js,ts}".
    """
    target = permitted(ctx, "read", path=path)
    with explained("list", target):
        return listing(Walk(ctx, target, pattern))


@tool(read_only=True, needs_workspace=True, intent=_would_read)
def search_files(
    ctx: ToolContext,
    pattern: Pattern,
    path: str = ".",
    glob: Pattern | None = None,
    context: Annotated[int, Field(ge=0, le=50)] = 0,
) -> str:
    """Find the lines that match, as path:line:text. Git-ignored files and caches are left out.

    Args:
        pattern: A regular expression (RE2). Start it with (?i) to ignore case.
        path: A folder or file, from the workspace.
        glob: Search only files that match, such as "*.py".
        context: How many lines to show before and after each match, as path-line-text.
    """
    target = permitted(ctx, "read", path=path)
    with explained("search", target):
        return search(Walk(ctx, target, glob), pattern, ctx.redactor, context)


def files() -> list[Tool[..., Any]]:
    """Tools that read, write, edit, list and search the files of the agent's workspace."""
    return [read_file, write_file, edit_file, list_files, search_files]
