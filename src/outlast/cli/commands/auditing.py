"""Commands about the record of runs."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from outlast.cli import actions

from ..exits import Work
from .options import Json, Labels, OnlyAgent, RunId, read_labels

_GROUPS: tuple[Literal["agent", "model"], ...] = ("agent", "model")


def receipt(run: RunId) -> Work:
    """Print an ended run's receipt, as JSON."""
    return actions.audits.print_receipt(run)


def verify(
    target: Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a saved receipt.")],
    *,
    workspace: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also check that it has the files that the run ended with."),
    ] = None,
    json: Json = False,
) -> Work:
    """Check that a run's record, or a receipt, is unaltered.

    The exit code is 11 when it is not.
    """
    return actions.audits.verify(target, workspace, json=json)


def health(
    *,
    by: Annotated[
        str, Option(metavar="NAMES", help='Group by agent, model, both, or "" for one total.')
    ] = "agent,model",
    period: Annotated[
        Literal["hour", "day", "week", "month"] | None, Option(help="Also group by this, in UTC.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Only what ended since: 7d, or YYYY-MM-DD.")
    ] = None,
    agent: OnlyAgent = None,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Only this model's runs.")] = None,
    labels: Labels = None,
    json: Json = False,
) -> Work:
    """Sum up how runs have ended, and what they cost."""
    names = by.replace(",", " ").split()
    if unknown := set(names) - set(_GROUPS):
        raise BadParameter(
            f"{min(unknown)!r} is not agent or model. For time, use --period.", param_hint="--by"
        )
    groups = sorted((name for name in _GROUPS if name in names), key=names.index)
    wanted = actions.filters.HealthQuery(
        by=groups, period=period, agent=agent, model=model, labels=read_labels(labels)
    )
    return actions.audits.report_health(wanted, since, json=json)


def erase(
    run_ids: Annotated[list[str] | None, Argument(metavar="[IDS]...", help="The runs to erase.")] = None,
    *,
    labels: Labels = None,
    yes: Annotated[bool, Option("--yes", help="Do not ask first.")] = False,
    json: Json = False,
) -> Work:
    """Remove runs from the store and Temporal, for good."""
    return actions.prune.erase(run_ids or None, read_labels(labels), yes=yes, json=json)
