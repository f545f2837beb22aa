"""The list of commands."""

import typer

from .commands import serving

app = typer.Typer(
    help="Run AI agents that can be left alone for days.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (serving.worker, serving.down):
    app.command()(command)


def main() -> None:
    app(prog_name="outlast")
