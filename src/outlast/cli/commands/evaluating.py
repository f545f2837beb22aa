"""Commands that try an agent on recorded runs."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from outlast.cli import actions

from ..exits import Work
from .options import Json, Labels, RunId, agent_options, read_labels


def evaluate(
    file: Annotated[str, Argument(metavar="FILE[:NAME]", help="A TOML or Python file with today's agent.")],
    runs: Annotated[
        list[str] | None,
        Argument(metavar="[RUN]...", help="Ids, or files of saved runs. Default: the agent's latest runs."),
    ] = None,
    *,
    labels: Labels = None,
    limit: Annotated[int, Option(min=1, metavar="N", help="How many of the latest runs to take.")] = 100,
    scorers: Annotated[
        list[str] | None,
        Option("--scorer", metavar="FILE:NAME", help="A function of the recorded and new run. Repeatable."),
    ] = None,
    live: Annotated[
        list[str] | None,
        Option(metavar="TOOL", help="A read-only tool that may run for a call not on record. Repeatable."),
    ] = None,
    hooks: Annotated[bool, Option("--hooks", help="Also run on_input, on_call and on_result hooks.")] = False,
    max_usd: Annotated[float, Option(metavar="USD", help="The most to spend on models, or inf.")] = 5,
    parallel: Annotated[int, Option(min=1, metavar="N", help="How many runs go at once.")] = 4,
    json: Json = False,
) -> Work:
    """Try an agent on recorded runs, with no side effects.

    The exit code is 12 for a regression, and 13 when a run diverged or was skipped.
    """
    chosen = actions.evaluations.Chosen(runs or [], read_labels(labels), limit)
    options = {"live": live or (), "hooks": hooks, "max_usd": max_usd, "parallel": parallel}
    return actions.evaluations.evaluate_file(
        agent_options(file, None, None), chosen, scorers or [], options, json=json
    )


def save(run: RunId, file: Annotated[Path, Argument(metavar="FILE", help="The JSON file to write.")]) -> Work:
    """Save an ended run, with all its content, for tests."""
    return actions.evaluations.save_run(run, file)
