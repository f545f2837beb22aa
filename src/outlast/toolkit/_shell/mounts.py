"""The file system that a command sees, as arguments for bubblewrap. Later mounts cover earlier ones."""

import os
from pathlib import Path

from outlast.base.errors import ToolError
from outlast.git.repository import inside
from outlast.toolkit.context import ToolContext

from .access import Access
from .ignoring import Ignored
from .sandbox import KERNEL_FOLDERS, Sandbox
from .shielding import Shields, choose_shields, system_secrets
from .surveying import Survey
from .toolchains import SYSTEM, toolchains

# A pytest that shares Outlast's environment loads its plugin, which an editable install keeps elsewhere.
_OWN_PACKAGE = str(Path(__file__).parents[2])


def reserved_paths(ctx: ToolContext) -> list[str]:
    real = [os.path.realpath(path) for path in ctx.reserved]
    return [f"{path}{suffix}" for path in real for suffix in ("", "-wal", "-shm", "-journal")]


def mounts(
    ctx: ToolContext, root: str, sandbox: Sandbox, read_only: bool = False, shields: Shields | None = None
) -> list[str]:
    """Mounts alone do not protect a path that does not exist yet, so a command takes them from `protect`."""
    reserved = [path for path in reserved_paths(ctx) if os.path.lexists(path)]
    arguments = [*KERNEL_FOLDERS]
    hidden: list[str] = []
    secrets = [*reserved, *system_secrets()]
    for place, source in _shown(root, sandbox, reserved).items():
        arguments += ["--ro-bind", source, place]
        for secret in _outermost([path for path in secrets if inside(path, source)]):
            if not inside(secret, root):
                hidden += _hide(arguments, secret, place + secret.removeprefix(source))
    shields = shields or choose_shields(Survey(root, Access(ctx), Ignored(), reserved), read_only=read_only)
    for path, shield in sorted(shields.mounts.items()):
        if shield == "hide":
            hidden += _hide(arguments, path, path)
        else:
            arguments += ["--bind" if shield == "open" else "--ro-bind-try", path, path]
    for folder in [*hidden, "/"]:
        arguments += ["--remount-ro", folder]
    return [*arguments, "--chdir", root]


def _shown(root: str, sandbox: Sandbox, reserved: list[str]) -> dict[str, str]:
    """Each read-only place, and the real path that is shown there."""
    for path in sandbox.read:
        if not path.exists():
            raise ToolError(f'The sandbox is to read "{path}", which does not exist on this worker.')
    wanted = [*SYSTEM, _OWN_PACKAGE, *map(str, toolchains(Path(root))), *map(str, sandbox.read)]
    if sandbox.network is True:
        wanted.append(os.path.realpath("/etc/resolv.conf"))
    real = {place: os.path.realpath(place) for place in set(wanted) if os.access(place, os.F_OK)}
    real |= {source: source for source in real.values()}
    barred = [root, *reserved]
    places = [
        place
        for place, source in real.items()
        if not inside(place, root) and not any(inside(source, folder) for folder in barred)
        # A second view of the workspace would have none of its shields.
        if place == source or not inside(root, source)
    ]
    return {place: real[place] for place in _outermost(places)}


def _hide(arguments: list[str], source: str, place: str) -> list[str]:
    """Cover a path. Gives the folders to make read-only once all that goes inside them is mounted."""
    folder = Path(source).is_dir()
    arguments += ["--tmpfs", place] if folder else ["--ro-bind", os.devnull, place]
    return [place] if folder else []


def _outermost(paths: list[str]) -> list[str]:
    kept: list[str] = []
    for path in sorted(paths, key=lambda path: f"{path}/"):
        if not kept or not inside(path, kept[-1]):
            kept.append(path)
    return kept
