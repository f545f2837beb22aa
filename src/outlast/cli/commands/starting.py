"""Commands that start a run and follow it."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from outlast.cli import actions
from outlast.cli import demo as demos

from ..exits import Work
from . import options as shared
from .options import By, Json, Labels, RunId, agent_options, login_name, read_labels

Receipt = Annotated[Path | None, Option(metavar="FILE", help="Save the run's receipt here.")]
NewId = Annotated[str | None, Option("--id", metavar="ID", help="The run's id. Default: a new one.")]
Turns = Annotated[int | None, Option(metavar="N", help="The most turns. With no cap at all: 50.")]
Tokens = Annotated[int | None, Option(metavar="N", help="The most tokens.")]
Usd = Annotated[float | None, Option(metavar="DOLLARS", help="The most money.")]
Deadline = Annotated[
    str | None, Option(metavar="WHEN", help="A duration such as 15m, or an ISO time with a zone.")
]
Message = Annotated[
    str | None, Argument(metavar="[MESSAGE]", help="What the model is told. - reads it from standard input.")
]
OtherModel = Annotated[
    str | None, Option(metavar="PROVIDER:NAME", help="Another model, for a run that `outlast run` began.")
]
Detach = Annotated[
    bool, Option("--detach", help="Print the id, and leave the run to a worker in the background.")
]
LastOrRun = Annotated[
    str | None, Argument(metavar="[RUN]", help="A run's id. Default: the last `outlast run` of this folder.")
]


def demo(
    model: Annotated[
        str | None, Option(metavar="PROVIDER:NAME", help="A real model. Default: a scripted one.")
    ] = None,
) -> Work:
    """See a run outlast its worker. It needs no API key."""
    return demos.run_demo(model, login_name())


def run(
    task: Annotated[str, Argument(metavar="TASK", help="What to do. - reads it from standard input.")],
    *,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Default: OUTLAST_MODEL.")] = None,
    agent: shared.AgentName = None,
    workspace: shared.Workspace = None,
    worktree: Annotated[
        bool, Option("--worktree", help="Work in a new git worktree, on a branch of its own.")
    ] = False,
    detach: Detach = False,
    attachments: Annotated[
        list[Path] | None,
        Option(
            "--attach", metavar="FILE", help="An image, PDF or text file that goes with the task. Repeatable."
        ),
    ] = None,
    instructions: Annotated[str | None, Option(metavar="TEXT", help="The system prompt.")] = None,
    tools: Annotated[
        str | None,
        Option(metavar="NAMES", help="Default: files,shell,fetch,ask_user,project. Also todo,wait."),
    ] = None,
    checks: Annotated[
        list[str] | None,
        Option("--check", metavar="CMD", help="Must exit with 0 when the model stops. Repeatable."),
    ] = None,
    seals: Annotated[
        list[str] | None,
        Option("--seal", metavar="PATH", help="A file, folder or glob that must not change. Repeatable."),
    ] = None,
    receipt: Receipt = None,
    allow: shared.Allow = None,
    ask: shared.Ask = None,
    deny: shared.Deny = None,
    rules: shared.RulesFile = None,
    unattended: shared.Unattended = False,
    plan_first: Annotated[
        bool, Option("--plan-first", help="Only reads run until you approve a plan.")
    ] = False,
    turns: Turns = None,
    tokens: Tokens = None,
    usd: Usd = None,
    deadline: Deadline = None,
    run_id: NewId = None,
    labels: Labels = None,
    context_window: Annotated[int | None, Option(metavar="N", help="The model's window, in tokens.")] = None,
    max_output_tokens: Annotated[int | None, Option(metavar="N", help="The longest reply.")] = None,
    by: By = "",
    json: Json = False,
) -> Work:
    """Run a task here, and decide its requests as they come.

    A line that you type steers the run, and Ctrl-C cancels it.
    The exit code is 0 only when it is done with nothing wrong.
    """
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
    given = actions.run.RunArguments(
        task, attachments or (), options, budget, run_id, read_labels(labels), worktree
    )
    return actions.run.start_run(given, actions.run.FollowOptions(by, json, receipt, detach))


def attach(run: LastOrRun = None, *, receipt: Receipt = None, by: By = "", json: Json = False) -> Work:
    """Follow a run that a worker serves: decide its requests, and type to steer it.

    Ctrl-C leaves it running. The exit codes are as for run.
    """
    return actions.attach.attach(run, actions.run.FollowOptions(by, json, receipt))


def resume(
    run: LastOrRun = None,
    message: Message = None,
    *,
    last: Annotated[bool, Option("--last", help="Take this folder's last run, and only a MESSAGE.")] = False,
    workspace: Annotated[Path | None, Option(metavar="FOLDER", help="Where the workspace has moved.")] = None,
    model: OtherModel = None,
    turns: Turns = None,
    tokens: Tokens = None,
    usd: Usd = None,
    deadline: Deadline = None,
    receipt: Receipt = None,
    detach: Detach = False,
    by: By = "",
    json: Json = False,
) -> Work:
    """Go on with a run that has ended, or whose `outlast run` was killed.

    An ended run gets a fresh allowance of budget. Ctrl-C and the exit codes are as for run.
    """
    budget = {"turns": turns, "tokens": tokens, "usd": usd, "deadline": deadline}
    if last:
        if message is not None:
            raise BadParameter(
                "It takes the place of RUN. Give only a message, in quotes.", param_hint="--last"
            )
        run, message = None, run
    given = actions.resume.ResumeOptions(run, message, model, budget, workspace)
    return actions.resume.resume(given, actions.run.FollowOptions(by, json, receipt, detach))


def fork(
    run: RunId,
    message: Message = None,
    *,
    turn: Annotated[
        int | None, Option(metavar="N", min=0, help="The last turn to keep. Default: the latest.")
    ] = None,
    new_id: NewId = None,
    labels: Labels = None,
    model: OtherModel = None,
    turns: Turns = None,
    tokens: Tokens = None,
    usd: Usd = None,
    deadline: Deadline = None,
    receipt: Receipt = None,
    detach: Detach = False,
    by: By = "",
    json: Json = False,
) -> Work:
    """Start a new run from one of a run's turns.

    It gets that turn's files in a folder of its own. Ctrl-C and the exit codes are as for run.
    """
    budget = {"turns": turns, "tokens": tokens, "usd": usd, "deadline": deadline}
    given = actions.resume.ResumeOptions(run, message, model, budget)
    following = actions.run.FollowOptions(by, json, receipt, detach)
    return actions.resume.fork(given, following, turn=turn, new_id=new_id, labels=read_labels(labels))
