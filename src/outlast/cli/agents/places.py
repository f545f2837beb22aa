"""Where an `outlast run` works: giving it a worktree, following a move, and finding a folder's last run."""

import os
import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from outlast.agent import Agent
from outlast.base.errors import InvalidInput, OutlastError
from outlast.store import Store

from .options import AgentOptions, family
from .saved_options import PrivateQueue
from .worktree import Worktree


def worktree_for(agent: Agent, run_id: str | None) -> Worktree:
    """Make a worktree of the repository that the agent would work in."""
    if not isinstance(source := agent.workspace, Path):
        raise InvalidInput(f'--worktree needs a folder as the workspace of "{agent.name}". Give --workspace.')
    worktree = Worktree.create(source, run_id)
    for other in family([agent])[1:]:
        if isinstance(other.workspace, Path) and other.workspace.resolve().is_relative_to(
            worktree.repository
        ):
            worktree.discard()
            raise InvalidInput(
                f'Sub-agent "{other.name}" would work in {other.workspace}, and not in the worktree. '
                "Leave out its workspace, so that it has its parent's."
            )
    return worktree


def without_worktree(options: AgentOptions) -> AgentOptions:
    """The options of a fork. If the run's worktree has been removed, it begins from the repository."""
    if (made := options.worktree) and not made.workspace.is_dir():
        options = options.replace(workspace=made.repository / made.workspace.relative_to(made.folder))
    return options.replace(worktree=None)


def moved(options: AgentOptions, old: Path | None, new: Path | None) -> AgentOptions:
    """The options of a run that last worked in `old`. Files that went with it to `new` are found there."""
    if new is None:
        if not (named := options.workspace or options.folder).is_dir() and named.resolve() == old:
            raise InvalidInput(
                f"The run's workspace, {old}, is gone. If it has moved, give --workspace FOLDER."
            )
        return options
    new = Path(os.path.expanduser(new)).absolute()  # noqa: PTH111
    paths = {"file": options.file, "rules": options.rules, "folder": options.folder}
    found = {
        name: new / path.resolve().relative_to(old)
        for name, path in paths.items()
        if old and path and not path.exists() and path.resolve().is_relative_to(old)
    }
    return options.replace(
        workspace=new, worktree=options.worktree if new.resolve() == old else None, **found
    )


async def last_run(store: Store, *, or_moved: bool = False) -> str:
    """The latest `outlast run` that was given in this folder or works in it, or else whose folder is gone."""
    here, infos = Path.cwd(), await store.runs(limit=None)

    def saved() -> Iterator[tuple[str, list[Path]]]:
        for info in infos:
            with suppress(OutlastError):
                if queue := PrivateQueue.of(info):
                    options = queue.load_options(AgentOptions)
                    yield (
                        info.run_id,
                        [path.resolve() for path in (options.folder, options.workspace) if path],
                    )

    for run_id, folders in saved():
        if here in folders or (or_moved and not all(map(Path.is_dir, folders))):
            return run_id
    latest = f" The last run anywhere is {shlex.quote(infos[0].run_id)}." if infos else ""
    raise InvalidInput(f"No `outlast run` was given in {here}. Give a run's id.{latest}")
