"""Commands that send a run a decision or a signal."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, BadParameter, Option

from .options import By, Json, Reason, RunId, login_name

if TYPE_CHECKING:
    from outlast.core.protocol.requests import Choice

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
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Let a waiting call run, or approve a plan."""
    _decide(
        target,
        "approve",
        arguments=arguments,
        values=values or (),
        remember=remember,
        by=by,
        reason=reason,
        json=json,
    )


def deny(target: Target, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Refuse a waiting call or a plan. The model is told the reason."""
    _decide(target, "deny", by=by, reason=reason, json=json)


def answer(target: Target, text: Text, *, by: By = None, json: Json = False) -> None:
    """Answer an agent's question."""
    _decide(target, "answer", text=text, by=by, json=json)


def revise(target: Target, text: Text, *, by: By = None, json: Json = False) -> None:
    """Send a plan back with what should change."""
    _decide(target, "revise", text=text, by=by, json=json)


def resolve(
    target: Target,
    choice: Annotated[Literal["retry", "completed", "abort"], Argument(metavar="retry|completed|abort")],
    *,
    text: Annotated[
        str | None, Option("--text", metavar="TEXT", help="With completed: the call's result.")
    ] = None,
    by: By = None,
    reason: Reason = None,
    json: Json = False,
) -> None:
    """Say what becomes of an interrupted call.

    retry runs it again, completed says that it took effect, and abort goes on without it.
    """
    if text is not None and choice != "completed":
        raise BadParameter("It goes with completed. Did you mean --reason?", param_hint="--text")
    _decide(target, choice, by=by, reason=reason, text=text, json=json)


def steer(run: RunId, text: Text, *, by: By = None, json: Json = False) -> None:
    """Say something to a run's model before its next turn."""
    _signal(run, "steer", text=text, by=by, json=json)


def pause(run: RunId, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Hold a run once its current step is done."""
    _signal(run, "pause", by=by, reason=reason, json=json)


def unpause(run: RunId, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Let a paused run go on."""
    _signal(run, "unpause", by=by, reason=reason, json=json)


def wake(run: RunId, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Call a run's sleeping tools again now."""
    _signal(run, "wake", by=by, reason=reason, json=json)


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
    json: Json = False,
) -> None:
    """Start, steer or resume a run with a message, as the case needs."""
    from outlast.cli.actions import signals
    from outlast.cli.execute import execute

    execute(signals.send(run, text, agent=agent, message_id=message_id, task_queue=task_queue, json=json))


def cancel(run: RunId, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Stop a run. It keeps the work done so far."""
    from outlast.cli.actions.signals import cancel_run
    from outlast.cli.execute import execute

    execute(cancel_run(run, by=by or login_name(), reason=reason, json=json))


def _signal(
    run: str,
    name: Literal["steer", "pause", "unpause", "wake"],
    *,
    by: str | None,
    json: bool,
    **details: object,
) -> None:
    from outlast.cli.actions.signals import signal_run
    from outlast.cli.execute import execute

    execute(signal_run(run, name, json=json, by=by or login_name(), **details))


def _decide(target: str, choice: "Choice", *, by: str | None, json: bool, **details: Any) -> None:
    from outlast.cli.actions.signals import decide
    from outlast.cli.execute import execute

    execute(decide(target, choice, json=json, by=by or login_name(), **details))
