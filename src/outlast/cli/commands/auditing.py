"""Commands about ended runs. They need only the store."""

from typing import Annotated, Literal

from typer import Argument, BadParameter, Option

from .options import Json, Labels, RunId, read_labels

_GROUPS: tuple[Literal["agent", "model"], ...] = ("agent", "model")


def receipt(run: RunId) -> None:
    """Print an ended run's receipt, as JSON."""
    from outlast.cli.actions.audits import print_receipt
    from outlast.cli.execute import execute

    execute(print_receipt(run))


def verify(
    target: Annotated[str, Argument(metavar="RUN|FILE", help="A run's id, or a saved receipt.")],
    *,
    json: Json = False,
) -> None:
    """Check that a run's record, or a receipt, is unaltered.

    The exit code is 11 when it is not.
    """
    from outlast.cli.actions import audits
    from outlast.cli.execute import execute

    execute(audits.verify(target, json=json))


def health(
    *,
    by: Annotated[
        str, Option(metavar="NAMES", help='Group by agent, model, both, or "" for one total.')
    ] = "agent,model",
    period: Annotated[
        Literal["hour", "day", "week"] | None, Option(help="Also group by this, in UTC.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="WHEN", help="Only runs that ended since: 7d, or YYYY-MM-DD.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent's runs.")] = None,
    model: Annotated[str | None, Option(metavar="PROVIDER:NAME", help="Only this model's runs.")] = None,
    labels: Labels = None,
    json: Json = False,
) -> None:
    """Sum up how runs have ended, and what they cost."""
    from outlast.cli.actions.audits import report_health
    from outlast.cli.execute import execute
    from outlast.store import HealthQuery

    names = by.replace(",", " ").split()
    if unknown := set(names) - set(_GROUPS):
        raise BadParameter(
            f"{min(unknown)!r} is not agent or model. For time, use --period.", param_hint="--by"
        )
    groups = sorted((name for name in _GROUPS if name in names), key=names.index)
    wanted = HealthQuery(by=groups, period=period, agent=agent, model=model, labels=read_labels(labels))
    execute(report_health(wanted, since, json=json))
