"""Commands that read. None of them starts Temporal."""

from typing import Annotated, Literal

from typer import Option

from outlast.cli import actions

from ..exits import Work
from .options import Json, Labels, OnlyAgent, RunId, read_labels


def runs(
    *,
    labels: Labels = None,
    agent: OnlyAgent = None,
    state: Annotated[
        Literal["working", "waiting", "sleeping", "stalled", "paused", "ended"] | None, Option()
    ] = None,
    outcome: Annotated[
        Literal["done", "budget_exhausted", "stuck", "cancelled", "failed"] | None, Option()
    ] = None,
    ok: Annotated[bool | None, Option("--ok/--not-ok", help="Only ended runs that are ok, or not.")] = None,
    search: Annotated[str | None, Option(metavar="WORDS", help="All in the id, agent or messages.")] = None,
    limit: Annotated[int, Option(metavar="N", min=1, max=10**9, help="The most runs to list.")] = 100,
    json: Json = False,
) -> Work:
    """List runs, newest first."""
    wanted = actions.filters.RunFilter(
        labels=read_labels(labels), agent=agent, state=state, outcome=outcome, search=search, ok=ok
    )
    return actions.reports.list_runs(wanted, limit=limit, json=json)


def show(
    run: RunId,
    *,
    brief: Annotated[bool, Option("--brief", help="One line for each entry.")] = False,
    json: Json = False,
) -> Work:
    """Print a run's whole record and its outcome."""
    return actions.reports.show_run(run, brief=brief, json=json)


def watch(run: RunId, *, json: Json = False) -> Work:
    """Follow a run from its start until it ends."""
    return actions.reports.watch_run(run, json=json)


def inbox(
    *,
    labels: Labels = None,
    limit: Annotated[
        int | None,
        Option(metavar="N", min=1, max=10**9, help="The most to list. Default: 50, or all with --json."),
    ] = None,
    json: Json = False,
) -> Work:
    """List the requests that wait for a person."""
    return actions.reports.list_requests(
        read_labels(labels), limit=limit or (None if json else 50), json=json
    )
