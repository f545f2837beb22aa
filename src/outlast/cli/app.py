"""The list of commands."""

import atexit
import gc
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from outlast.core.protocol.signal_methods import PLAIN_SIGNALS

from .commands import auditing, deciding, evaluating, policy, reporting, reviewing, serving, starting
from .exits import Work


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """Typer would give pydantic's own words for an option's bad value."""
        try:
            return super().invoke(ctx)
        except typer.BadParameter as error:
            from pydantic import ValidationError

            from outlast.base.records import in_plain_words

            from .terminal import visible

            if isinstance(cause := error.__cause__, ValidationError):
                error.message = visible(in_plain_words(cause.errors()[0]))
            raise


app = typer.Typer(
    cls=_Commands,
    help="Run AI agents that can be left alone for days.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    *(starting.demo, starting.run, starting.resume, starting.fork, starting.attach),
    *(reporting.runs, reporting.show, reporting.export, reporting.watch, reporting.inbox),
    *(reviewing.diff, reviewing.undo),
    evaluating.save,
    *(auditing.receipt, auditing.verify, auditing.health, auditing.erase),
    *(deciding.approve, deciding.deny, deciding.answer, deciding.revise, deciding.resolve),
    *(deciding.send, deciding.steer),
    *(deciding.cancel if name == "cancel" else deciding.signal_command(name) for name in PLAIN_SIGNALS),
    *(serving.worker, serving.console, serving.prune, serving.down),
):
    app.command()(command)
app.command("eval")(evaluating.evaluate)
app.command(hidden=True)(serving.serve_run)

_policy = typer.Typer(help="See what an agent may do.", no_args_is_help=True, rich_markup_mode=None)
_policy.command()(policy.explain)
app.add_typer(_policy, name="policy")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"outlast {version('outlast')}")
        raise typer.Exit


def _execute(work: Work, **_: object) -> None:
    """Run what a command returns. Help and usage errors never get here, and so need none of its imports."""
    from .execute import execute

    gc.freeze()
    gc.set_threshold(100_000, 1, 1)
    gc.enable()
    execute(work)


@app.callback(result_callback=_execute)
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Imports make many objects and no garbage. Searching them, then and at exit, is a quarter of a command.
    gc.disable()
    atexit.register(gc.freeze)
    app(prog_name="outlast")
