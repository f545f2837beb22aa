"""Commands that send a run a decision or a signal."""

from collections.abc import Callable
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from outlast.cli import actions
from outlast.core.protocol.signal_methods import SignalMethods

from ..exits import Work
from .options import By, Json, Reason, Roles, RunId

Target = Annotated[
    str, Argument(metavar="ID", help="A request's id, or that of a run with one open request.")
]
Text = Annotated[str, Argument(metavar="TEXT", help="What the model is told.")]


def approve(
    target: Target,
    *,
    arguments: Annotated[
        str | None, Option(metavar="JSON", help="Run it with these arguments instead.")
    ] = None,
    values: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one argument. Repeatable.")
    ] = None,
    remember: Annotated[
        list[str] | None, Option(metavar="RULE", help="Allow this for the rest of the run. Repeatable.")
    ] = None,
    by: By = "",
    roles: Roles = None,
    reason: Reason = None,
    json: Json = False,
) -> Work:
    """Let a waiting call run, or approve a plan."""
    return actions.signals.decide(
        target,
        "approve",
        arguments,
        values or (),
        remember=remember,
        by=by,
        roles=roles,
        reason=reason,
        json=json,
    )


def deny(
    target: Target, *, by: By = "", roles: Roles = None, reason: Reason = None, json: Json = False
) -> Work:
    """Refuse a waiting call or a plan. The model is told the reason."""
    return actions.signals.decide(target, "deny", by=by, roles=roles, reason=reason, json=json)


def answer(target: Target, text: Text, *, by: By = "", json: Json = False) -> Work:
    """Answer an agent's question."""
    return actions.signals.decide(target, "answer", text=text, by=by, json=json)


def revise(target: Target, text: Text, *, by: By = "", roles: Roles = None, json: Json = False) -> Work:
    """Send a plan back with what should change."""
    return actions.signals.decide(target, "revise", text=text, by=by, roles=roles, json=json)


def resolve(
    target: Target,
    choice: Annotated[Literal["retry", "completed", "abort"], Argument(metavar="retry|completed|abort")],
    *,
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="With completed: the call's result.")
    ] = None,
    by: By = "",
    roles: Roles = None,
    reason: Reason = None,
    json: Json = False,
) -> Work:
    """Say what becomes of an interrupted call.

    retry runs it again, completed says that it took effect, and abort goes on without it.
    """
    if text is not None and choice != "completed":
        raise BadParameter("It goes with completed. Did you mean --reason?", param_hint="--text")
    return actions.signals.decide(target, choice, by=by, roles=roles, reason=reason, text=text, json=json)


def steer(run: RunId, text: Text, *, by: By = "", json: Json = False) -> Work:
    """Say something to a run's model before its next turn."""
    return actions.signals.signal_run(run, "steer", text=text, by=by, json=json)


def signal_command(name: str) -> Callable[..., Work]:
    """The command for a plain signal. Its help is the docstring of the method that sends it."""

    def command(run: RunId, *, by: By = "", reason: Reason = None, json: Json = False) -> Work:
        return actions.signals.signal_run(run, name, by=by, reason=reason, json=json)

    command.__name__, command.__doc__ = name, getattr(SignalMethods, name).__doc__
    return command


def send(
    run: RunId,
    text: Text,
    *,
    agent: Annotated[str | None, Option(metavar="NAME", help="A worker's agent, for a new run.")] = None,
    message_id: Annotated[
        str | None, Option(metavar="ID", help="A run takes a message with this id only once.")
    ] = None,
    task_queue: Annotated[
        str | None, Option(metavar="QUEUE", help="Default: the run's own, or outlast for a new run.")
    ] = None,
    by: By = "",
    json: Json = False,
) -> Work:
    """Start, steer or resume a run with a message, as the case needs."""
    return actions.signals.send(
        run, text, agent=agent, message_id=message_id, task_queue=task_queue, by=by, json=json
    )


def cancel(run: RunId, *, by: By = "", reason: Reason = None, json: Json = False) -> Work:
    """Stop a run. It keeps the work done so far."""
    return actions.signals.cancel_run(run, by=by, reason=reason, json=json)
