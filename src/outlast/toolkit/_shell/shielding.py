"""Finding the paths in a workspace that a command must not read or change."""

import os
import stat
from collections.abc import Iterator
from typing import Literal

from outlast.base.text import scrub
from outlast.core.policy.guarded import is_secret
from outlast.core.policy.rules import Subject
from outlast.toolkit.context import ToolContext
from outlast.toolkit.paths import PathAct

Shield = Literal["hide", "freeze"]
# Names in these only look secret, as certifi's cacert.pem does, so only deny rules reach inside.
_LIBRARIES = ("site-packages", "node_modules", ".git")


def shields(ctx: ToolContext, root: str) -> Iterator[tuple[str, Shield]]:
    """Each path to shield, a folder before what is in it. Only likely paths are put to `ctx.judge`."""
    rules = {act: [rule for rule in ctx.denied if rule.act == act] for act in ("read", "write")}

    def denies(act: PathAct, path: str, *, guarded: bool, folder: bool) -> bool:
        if not guarded and not rules[act]:
            return False
        subject = Subject(act=act, target=scrub(path))
        if any(rule.matches(subject, widely=True) for rule in rules[act]):
            return ctx.judge(subject).effect == "deny"
        # A rule such as `write:.git/**` lifts the guard on what is in a folder, and not on its name.
        probe = Subject(act=act, target=f"{subject.target}/*") if folder else subject
        return guarded and ctx.judge(probe).effect == "deny"

    if all_frozen := denies("write", ".", guarded=False, folder=True):
        yield root, "freeze"
    stack = [("", all_frozen, False)]
    while stack:
        prefix, frozen, library = stack.pop()
        try:
            with os.scandir(f"{root}/{prefix}") as listing:
                entries = list(listing)
        except FileNotFoundError:
            continue
        except OSError:
            yield f"{root}/{prefix}".rstrip("/"), "hide"
            continue
        for entry in entries:
            path, folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
            secret = not library and is_secret(entry.name)
            if denies("read", path, guarded=secret, folder=folder) or _is_socket(entry):
                if not entry.is_symlink():
                    yield entry.path, "hide"
                elif os.path.isfile(real := os.path.realpath(entry)) and real.startswith(f"{root}/"):  # noqa: PTH113
                    yield real, "hide"
                continue
            guarded = secret or entry.name.lower() == ".git"
            freeze = not frozen and denies("write", path, guarded=guarded, folder=folder)
            if freeze and not entry.is_symlink():
                yield entry.path, "freeze"
            within = library or entry.name in _LIBRARIES
            if folder and (not within or rules["read"] or (rules["write"] and not (frozen or freeze))):
                stack.append((f"{path}/", frozen or freeze, within))


def system_secrets(folder: str = "/etc") -> Iterator[str]:
    """What other users may not read. A worker that is root owns these, and needs no capability."""
    try:
        with os.scandir(folder) as listing:
            found = [(entry, entry.stat().st_mode) for entry in listing if not entry.is_symlink()]
    except OSError:
        return
    for entry, mode in found:
        secret = is_secret(entry.name) and not entry.name.endswith(".pem")
        if secret or not mode & stat.S_IROTH or stat.S_ISSOCK(mode) or entry.path == "/etc/environment":
            yield entry.path
        elif stat.S_ISDIR(mode):
            yield from system_secrets(entry.path)


def _is_socket(entry: os.DirEntry[str]) -> bool:
    if entry.is_file(follow_symlinks=False) or entry.is_dir(follow_symlinks=False) or entry.is_symlink():
        return False
    return stat.S_ISSOCK(entry.stat().st_mode)
