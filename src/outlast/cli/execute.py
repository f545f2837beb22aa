"""Running a command's work, and turning what goes wrong into one line."""

import asyncio
import logging
import os
import signal
import sys
from collections.abc import Callable, Coroutine
from typing import Any, NoReturn

import typer

from outlast.base.errors import OutlastError
from outlast.base.text import describe

from .exits import Exit
from .terminal import err, quoted


def execute(work: Coroutine[Any, Any, Exit | None]) -> None:
    """Run the work, and exit with the code that it returns."""
    logging.basicConfig(level=logging.WARNING, handlers=[_Log()])
    try:
        code = asyncio.run(work)
    except (KeyboardInterrupt, asyncio.CancelledError):
        code = Exit.INTERRUPTED
    except Exception as error:
        if (message := _explain(error)) is None:
            raise
        err.line(("Error: ", "bold red"), " ".join(message.split("\n")))
        code = Exit.ERROR
    raise typer.Exit(code or Exit.OK)


def _explain(error: Exception) -> str | None:
    """None for what can only be a bug, which keeps its traceback."""
    if isinstance(error, OutlastError):
        return str(error)
    if isinstance(error, OSError) and error.filename:
        return f"Cannot use {error.filename}: {error.strerror}."
    # Commands that need only the store do not import Temporal.
    if (service := sys.modules.get("temporalio.service")) and isinstance(error, service.RPCError):
        return f"Temporal did not take the request: {error}. Check the server, then try again."
    return None


def on_interrupt(first: Callable[[], object], second: Callable[[], object], *also: signal.Signals) -> None:
    """Call `first` on the event loop at SIGINT or SIGTERM, and `second` at once if another follows."""
    loop = asyncio.get_running_loop()
    seen = False

    def handle(*_: object) -> None:
        nonlocal seen
        if seen or loop.is_closed():
            second()
        else:
            seen = True
            loop.call_soon_threadsafe(first)

    for number in (signal.SIGINT, signal.SIGTERM, *also):
        signal.signal(number, handle)


def exit_at_once(parting: str) -> NoReturn:
    # This may interrupt a print, and a tool's thread may never end: no buffers, no clean-up.
    os.write(2, f"\n{parting}\n".encode())
    os._exit(Exit.INTERRUPTED)


class _Log(logging.Handler):
    """Temporal logs each failed attempt with a traceback. One that was raised on purpose gets a line."""

    def emit(self, record: logging.LogRecord) -> None:
        from temporalio.exceptions import TemporalError

        message, error = record.getMessage(), record.exc_info[1] if record.exc_info else None
        if activity := getattr(record, "temporal_activity", None):
            if isinstance(error, asyncio.CancelledError):
                # Temporal gave up on the attempt. Its step goes on, or another attempt takes it.
                return
            step = f'Run "{activity["workflow_id"]}", {activity["activity_type"]}'
            message = f"{step}, attempt {activity['attempt']}" + (
                "" if error else f": {message.partition(' ({')[0]}"
            )
        expected = isinstance(error, TemporalError | OutlastError)
        cause = f": {error if expected else describe(error)}" if error else ""
        err.line((f"{record.levelname.capitalize()}: ", "yellow"), message + cause)
        if record.exc_info and error and not expected:
            err.lines(quoted(logging.Formatter().formatException(record.exc_info), "dim"))
