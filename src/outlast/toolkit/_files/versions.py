"""A write goes through only if its file is still what the model read, and what an approver was shown."""

import hashlib

from outlast.base.errors import ToolError
from outlast.core.context.file_versions import FileUse
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import path_subject


def note(ctx: ToolContext, target: str, old: bytes, new: bytes, *, whole: bool) -> None:
    before = _version(old)
    ctx.files.used[target] = FileUse(
        before=before, after=before if new is old else _version(new), whole=whole
    )


def check_unchanged(ctx: ToolContext, target: str, old: bytes, *, replacing: bool) -> None:
    """An edit names the text that it removes, so the model must know all of a file only when `replacing`."""
    now = _version(old)
    if (ctx.files.shown if replacing else ctx.files.followed).get(target, now) != now:
        since = "its diff was shown for approval"
    elif replacing and old and ctx.files.read.get(target, now) != now and _can_read(ctx, target):
        since = "you last saw it"
    else:
        return
    raise ToolError(
        f'Nothing was written, because "{target}" has changed since {since}. Read it, then try again.'
    )


def _can_read(ctx: ToolContext, target: str) -> bool:
    return ctx.judge(path_subject(ctx, "read", target)).effect != "deny"


def _version(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
