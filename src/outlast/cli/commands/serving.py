"""Workers, the embedded server and the upkeep of the store."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from .options import Json


def worker(
    file: Annotated[Path, Argument(metavar="FILE", help="A TOML agent file, or a Python file of agents.")],
    task_queue: Annotated[str, Option(metavar="QUEUE", help="The task queue to serve.")] = "outlast",
    rollover_events: Annotated[int | None, Option(hidden=True, envvar="OUTLAST_ROLLOVER_EVENTS")] = None,
) -> None:
    """Serve every Agent in a file.

    SIGTERM or Ctrl-C drains the worker.
    """
    from ..running import execute
    from ..serve import serve

    execute(serve(file, task_queue, rollover_events))


def prune(
    run_ids: Annotated[list[str] | None, Argument(metavar="[IDS]...", help="The runs to remove.")] = None,
    *,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Only runs that ended this long ago, such as 30d.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> None:
    """Remove ended runs from the store, for good."""
    if not run_ids and older_than is None:
        raise BadParameter("Give the ids of runs, or --older-than AGE.")
    # A bare number would be read as seconds, and remove nearly everything.
    if older_than is not None and not older_than.strip().endswith(("s", "m", "h", "d")):
        raise BadParameter("Give it a unit, as in 30d, 12h, 15m or 90s.", param_hint="--older-than")
    from .. import pruning
    from ..running import execute

    execute(pruning.prune(run_ids or None, older_than, dry_run=dry_run, json=json))


def down() -> None:
    """Stop the embedded Temporal server. Its runs are kept."""
    from .. import serve
    from ..running import execute

    execute(serve.down())
