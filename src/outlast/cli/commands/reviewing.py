"""Commands about the files that a run changed."""

from typing import Annotated

from typer import Option

from outlast.cli import actions

from ..exits import Work
from .options import By, Json, RunId


def diff(
    run: RunId,
    *,
    turn: Annotated[int | None, Option(metavar="N", min=0, help="Only what this turn changed.")] = None,
    json: Json = False,
) -> Work:
    """Show what a run changed in its workspace.

    When piped, it is a patch that `git apply` takes.
    """
    return actions.changes.diff(run, turn, json=json)


def undo(
    run: RunId,
    *,
    turn: Annotated[
        int | None, Option(metavar="N", min=0, help="Go back to the end of this turn. Default: the start.")
    ] = None,
    redo: Annotated[bool, Option("--redo", help="Reverse the last undo.")] = False,
    force: Annotated[bool, Option("--force", help="Also put back files that someone else changed.")] = False,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    by: By = "",
    json: Json = False,
) -> Work:
    """Put back the files that an ended run changed.

    The exit code is 1 when any of them had to stay as it is.
    """
    return actions.changes.undo(run, turn, redo=redo, force=force, yes=yes, by=by, json=json)
