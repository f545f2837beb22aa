"""The tool that `shell()` returns."""

from datetime import timedelta
from typing import Any

from pydantic import TypeAdapter, ValidationError

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.records import Duration, explain
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import TIMEOUT, Intent, Tool, tool

from .judging import command_intent
from .running import run_command
from .sandbox import Sandbox

# The command's own limit comes first, so that a slow one is an error result and not a call in doubt.
_GRACE = timedelta(seconds=15)
_DESCRIPTION = """Run a line of bash in the workspace, and get its output with its errors.

Each call starts afresh in the workspace, has no input, and is stopped after {seconds:g} s. Background
processes end with it.{limits} Plain commands, pipes and lists are the most likely to run at once;
substitutions, variables and loops wait for a person.

Args:
    command: The line to run.
"""


def shell(sandbox: Sandbox | None = None, *, timeout: timedelta | float | str = TIMEOUT) -> Tool[..., Any]:
    """A tool that runs bash in the agent's workspace, inside `sandbox`, for at most `timeout` a call."""
    if not isinstance(sandbox, Sandbox | None):
        raise InvalidInput(f"shell() takes a Sandbox, not {type(sandbox).__name__}.")
    box = sandbox or Sandbox()
    try:
        limit: timedelta = TypeAdapter(Duration).validate_python(timeout)
    except ValidationError as error:
        raise InvalidInput(f"The shell's timeout is not valid: {explain(error)}") from None
    seconds = limit.total_seconds()

    def intent(ctx: ToolContext, command: str) -> Intent:
        return command_intent(ctx, command, box)

    async def run(ctx: ToolContext, command: str) -> str:
        done = await run_command(ctx, command, box, limit)
        if done.timed_out:
            raise ToolError(f"The command was stopped after {seconds:g} s.\n{done.output}".rstrip())
        if done.exit_code:
            raise ToolError(f"Exit code {done.exit_code}.\n{done.output}".rstrip())
        return done.output or "Exit code 0, with no output."

    run.__doc__ = _DESCRIPTION.format(
        seconds=seconds, limits="" if box.reaches_out else " There is no network."
    )
    return tool(
        run,
        name="shell",
        repeatable=True,
        intent=intent,
        timeout=limit + _GRACE,
        needs_workspace=True,
        interruptible=True,
        sends=box.reaches_out,
        untrusted=box.reaches_out,
    )
