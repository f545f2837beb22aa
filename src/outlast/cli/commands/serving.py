"""Workers and the embedded server."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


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


def down() -> None:
    """Stop the embedded Temporal server. Its runs are kept."""
    from .. import serve
    from ..running import execute

    execute(serve.down())
