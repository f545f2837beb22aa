"""Workers, the embedded server and the upkeep of the store."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from outlast.cli import actions

from ..exits import Work
from .options import Json, login_name


def worker(
    file: Annotated[Path, Argument(metavar="FILE", help="A TOML agent file, or a Python file of agents.")],
    task_queue: Annotated[str, Option(metavar="QUEUE", help="The task queue to serve.")] = "outlast",
    drain: Annotated[
        str | None,
        Option(metavar="DURATION", help="How long to wait for calls when stopping. Default: 125s."),
    ] = None,
    open: Annotated[
        bool, Option("--open", help="Let plain Temporal clients drive runs on the embedded server.")
    ] = False,
    rollover_events: Annotated[int | None, Option(hidden=True, envvar="OUTLAST_ROLLOVER_EVENTS")] = None,
) -> Work:
    """Serve every Agent in a file.

    SIGTERM or Ctrl-C drains the worker.
    """
    return actions.worker.serve(file, task_queue, drain, rollover_events, open=open)


def serve_run(task_queue: str, run_id: str) -> Work:
    """The worker that --detach leaves in the background."""
    return actions.attach.serve_run(task_queue, run_id)


def console(
    *,
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="The port. 0 picks a free one.")] = 8420,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. Beyond loopback needs --tokens.")
    ] = "127.0.0.1",
    tokens: Annotated[
        Path | None, Option(metavar="FILE", help="A TOML file of named tokens or a trusted proxy.")
    ] = None,
    allow_host: Annotated[
        list[str] | None, Option(metavar="NAME", help="A host name that browsers use for it. Repeatable.")
    ] = None,
    task_queue: Annotated[str, Option(metavar="QUEUE", help="Where new runs go.")] = "outlast",
    temporal_ui: Annotated[
        str | None, Option(metavar="URL", help="Temporal's UI, for links. Default: the embedded one.")
    ] = None,
) -> Work:
    """Serve the inbox and every run in the browser."""
    return actions.console.serve_console(
        host,
        port,
        login_name(),
        tokens=tokens,
        names=allow_host or (),
        task_queue=task_queue,
        ui_url=temporal_ui,
    )


def prune(
    run_ids: Annotated[list[str] | None, Argument(metavar="[IDS]...", help="The runs to remove.")] = None,
    *,
    older_than: Annotated[
        str | None, Option(metavar="AGE", help="Only runs that ended this long ago, such as 30d.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would go, and remove nothing.")] = False,
    json: Json = False,
) -> Work:
    """Remove ended runs from the store, for good."""
    if not run_ids and older_than is None:
        raise BadParameter("Give the ids of runs, or --older-than AGE.")
    # A bare number would be read as seconds, and remove nearly everything.
    if older_than is not None and not older_than.strip().endswith(("s", "m", "h", "d")):
        raise BadParameter("Give it a unit, as in 30d, 12h, 15m or 90s.", param_hint="--older-than")

    return actions.prune.prune(run_ids or None, older_than, dry_run=dry_run, json=json)


def down() -> Work:
    """Stop the embedded Temporal server, and the workers of detached runs. Its runs are kept."""
    return actions.worker.down()
