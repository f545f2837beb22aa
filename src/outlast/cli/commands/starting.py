"""Commands that start a run and stay with it."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import (
    AgentName,
    Allow,
    Ask,
    By,
    Deny,
    Json,
    Labels,
    RulesFile,
    Unattended,
    Workspace,
    agent_options,
    login_name,
    read_labels,
)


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
    agent: AgentName = None,
    workspace: Workspace = None,
    instructions: Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")] = None,
    tools: Annotated[
        str | None, Option(metavar="NAMES", help="Of files,shell,fetch,ask_user,todo. Default: all but todo.")
    ] = None,
    checks: Annotated[
        list[str] | None,
        Option("--check", metavar="CMD", help="Must exit with 0 when the model stops. Repeatable."),
    ] = None,
    seals: Annotated[
        list[str] | None,
        Option("--seal", metavar="PATH", help="A file, folder or glob that must not change. Repeatable."),
    ] = None,
    receipt: Annotated[Path | None, Option(metavar="FILE", help="Save the run's receipt here.")] = None,
    allow: Allow = None,
    ask: Ask = None,
    deny: Deny = None,
    rules: RulesFile = None,
    unattended: Unattended = False,
    plan_first: Annotated[
        bool, Option("--plan-first", help="Only reads run until you approve a plan.")
    ] = False,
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

    options = {
        **agent_options(agent, workspace, rules, allow=allow, ask=ask, deny=deny, unattended=unattended),
        "model": model if agent else model or os.environ.get("OUTLAST_MODEL"),
        "instructions": instructions,
        "tools": None if tools is None else tools.replace(",", " ").split(),
        "checks": checks or (),
        "seals": seals or (),
        "plan_first": plan_first,
        "context_window": context_window,
        "max_output_tokens": max_output_tokens,
    }
    budget = {"turns": turns, "tokens": tokens, "usd": usd, "deadline": deadline}
    wanted = Launch(
        task=task, agent=options, budget=budget, run_id=run_id, labels=read_labels(labels), receipt=receipt
    )
    execute(launch(wanted, by=by or login_name(), json=json))
