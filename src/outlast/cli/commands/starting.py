"""Commands that start a run and stay with it."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import By, Json, Labels, login_name, read_labels


def demo(
    model: Annotated[
        str | None, Option(metavar="PROVIDER:NAME", help="A real model. Default: a scripted one.")
    ] = None,
) -> None:
    """See a run outlast its worker. It needs no API key."""
    from ..demo.story import tell
    from ..running import execute

    execute(tell(model, login_name()))


def run(
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads it from standard input.")],
    *,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Default: OUTLAST_MODEL.")] = None,
    agent: Annotated[
        str | None,
        Option(metavar="FILE[:NAME]", help="An agent in a Python file. Default: one with file tools."),
    ] = None,
    workspace: Annotated[
        Path | None, Option(metavar="FOLDER", help="Where it works. Default: the current folder.")
    ] = None,
    instructions: Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")] = None,
    turns: Annotated[int | None, Option(metavar="N", help="The most turns. With no cap at all: 50.")] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="The most tokens.")] = None,
    usd: Annotated[float | None, Option(metavar="DOLLARS", help="The most money.")] = None,
    deadline: Annotated[
        str | None, Option(metavar="WHEN", help="A duration such as 15m, or an ISO time with a zone.")
    ] = None,
    run_id: Annotated[
        str | None, Option("--id", metavar="ID", help="The run's id. Default: a new one.")
    ] = None,
    labels: Labels = None,
    context_window: Annotated[int | None, Option(metavar="N", help="The model's window, in tokens.")] = None,
    max_output_tokens: Annotated[int | None, Option(metavar="N", help="The longest reply.")] = None,
    by: By = None,
    json: Json = False,
) -> None:
    """Run a task here, and decide its requests as they come.

    Ctrl-C cancels the run. The exit code is 0 only when it is done with nothing wrong.
    """
    from ..launch import Launch, launch
    from ..running import execute

    file, name = _file_and_name(agent)
    if file is None:
        model, workspace = model or os.environ.get("OUTLAST_MODEL"), workspace or Path()
    options = {
        "file": file,
        "name": name,
        "model": model,
        "instructions": instructions,
        "workspace": workspace and workspace.expanduser().absolute(),
        "context_window": context_window,
        "max_output_tokens": max_output_tokens,
    }
    budget = {"turns": turns, "tokens": tokens, "usd": usd, "deadline": deadline}
    wanted = Launch(task=task, agent=options, budget=budget, run_id=run_id, labels=read_labels(labels))
    execute(launch(wanted, by=by or login_name(), json=json))


def _file_and_name(agent: str | None) -> tuple[Path | None, str | None]:
    if agent is None:
        return None, None
    file, colon, name = agent.rpartition(":")
    if not colon or "/" in name or Path(agent).exists():
        return Path(agent).absolute(), None
    return Path(file).absolute(), name
