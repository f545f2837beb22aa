"""The files that a fork begins with, in its own folder."""

import asyncio
from pathlib import Path

from outlast import settings
from outlast.base.errors import OutlastError
from outlast.checkpoints.copying import copy_workspace
from outlast.checkpoints.scanning import TooLarge
from outlast.toolkit._jobs.folders import remove

from .checkpoints import Place

NOT_RESTORED = (
    "Only files were restored. Git's own data was not, so any commits, branches and staged changes that you "
    "made are gone, though what you wrote is in the files. Ignored files, such as installed packages and "
    "build output, and secret files were not restored either, and none of your processes is running."
)
_COPIED = (
    "Git's own data, ignored files and very large files were copied from the source as they are now, so git "
    "may have later commits. None of your processes is running."
)
_LATER = "This turn has no checkpoint, so it has the files as they are now, which may be later ones."


async def fill_fork(place: Place, named: Path, folder: Path) -> tuple[str | None, str, str]:
    """Begin a fork's folder. Gives the tree to put over it, and what to say of those files and the rest."""
    run, source = place.run, Path(place.prepared.workspace or named)
    source = source if place.here and await asyncio.to_thread(source.is_dir) else named
    tree = place.checkpoints.whole.tree if place.checkpoints.whole else None
    files, problem = "It has the files of this turn." if tree else _LATER, None
    if folder != named:
        try:
            await asyncio.to_thread(_empty, folder)
            if tree:
                # A copy that a tree is to go over must be within the limits.
                await run.worker.recorder.scan(str(source), place.private)
            await asyncio.to_thread(_copy_all, source, folder, place)
            return tree, files, _COPIED
        except (OSError, TooLarge) as error:
            problem = error
    if not tree:
        taken = await run.worker.recorder.take(run.run_id, str(source), place.private, None)
        if tree := taken.entry.tree:
            await run.worker.store.put_objects(run.run_id, taken.objects, [tree])
        elif problem:
            await asyncio.to_thread(remove, folder)
            raise OutlastError(f"a fork needs a copy of {source}, and none can be made: {problem}")
        else:
            files = "This turn has no checkpoint, so it has none of your changes."
    return tree, files, NOT_RESTORED


def _copy_all(source: Path, folder: Path, place: Place) -> None:
    """All or nothing."""
    try:
        leave = {str(folder), str(settings.home().resolve()), *place.private.reserved_files}
        copy_workspace(str(source), str(folder), leave)
    except OSError:
        _empty(folder)
        raise


def _empty(folder: Path) -> None:
    """An attempt that was cut short may have left part of a copy."""
    remove(folder)
    folder.mkdir(mode=0o700)
