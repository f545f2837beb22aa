"""Commands that send a run a decision or a signal."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, BadParameter, Option

from .options import By, Json, Reason, RunId, login_name

if TYPE_CHECKING:
    from outlast.core.requests import Choice

Target = Annotated[
    str, Argument(metavar="ID", help="A request's id, or that of a run with one open request.")
]


def approve(target: Target, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Let a waiting call run."""
    _decide(target, "approve", by=by, reason=reason, json=json)


def deny(target: Target, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Refuse a waiting call. The model is told the reason."""
    _decide(target, "deny", by=by, reason=reason, json=json)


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


def cancel(run: RunId, *, by: By = None, reason: Reason = None, json: Json = False) -> None:
    """Stop a run. It keeps the work done so far."""
    from ..running import execute
    from ..signals import cancel_run

    execute(cancel_run(run, by=by or login_name(), reason=reason, json=json))


def _decide(target: str, choice: "Choice", *, by: str | None, json: bool, **details: object) -> None:
    from ..running import execute
    from ..signals import decide

    execute(decide(target, choice, json=json, by=by or login_name(), **details))
