"""Removing what runs' commands have left in the data folder. This works with no worker."""

from collections.abc import Collection
from contextlib import closing

from outlast import settings

from ._jobs.folders import Folders, remove
from .paths import command_states, set_aside


def remove_leftovers(store: object, run_ids: Collection[str]) -> None:
    """The runs have stopped. One that was cut off may have left git's settings to put right."""
    with closing(Folders.of(store, settings.home())) as folders:
        folders.forget(run_ids)
    for run_id in run_ids:
        for folder in command_states(run_id):
            # Only a machine that has run a shell waits for this import.
            from ._shell.watching import abandon

            abandon(folder)
        if (aside := set_aside(run_id)).exists():
            remove(aside)
