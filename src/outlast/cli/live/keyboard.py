"""Lines that the person types. The terminal does the editing, and one task reads at a time."""

import asyncio
import os
import sys
import termios
from contextlib import suppress

_MAX_LINE = 65536
_BACKGROUND_SECONDS = 0.2
_LOCAL_MODES = 3


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


async def read_line(*, leave_to_pager: bool = False) -> str:
    """It has no newline when the input ends. Unlike a thread in `input()`, this can be cancelled."""
    loop, descriptor, ready = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    while True:
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
        if _in_foreground() and not (leave_to_pager and _read_by_key(descriptor)):
            return _read_now(descriptor)
        ready.clear()
        await asyncio.sleep(_BACKGROUND_SECONDS)


async def take_typed() -> str:
    """All that has been typed and not read, even a line that Enter has not ended."""
    while not _in_foreground():  # noqa: ASYNC110
        await asyncio.sleep(_BACKGROUND_SECONDS)
    descriptor = sys.stdin.fileno()
    with suppress(termios.error):
        usual = termios.tcgetattr(descriptor)
        *by_key, keys = usual
        by_key[_LOCAL_MODES] &= ~termios.ICANON
        keys = [0 if at in (termios.VMIN, termios.VTIME) else key for at, key in enumerate(keys)]
        termios.tcsetattr(descriptor, termios.TCSANOW, [*by_key, keys])
        try:
            # A Ctrl-D that is waiting comes out as a NUL.
            return _read_now(descriptor).replace("\0", "")
        finally:
            termios.tcsetattr(descriptor, termios.TCSANOW, usual)
    return ""


def _read_now(descriptor: int) -> str:
    try:
        return os.read(descriptor, _MAX_LINE).decode(errors="replace")
    except OSError:  # The terminal has closed.
        return ""


def _read_by_key(descriptor: int) -> bool:
    """Whether another program, such as `less`, has set the terminal to give it each key."""
    try:
        return not termios.tcgetattr(descriptor)[_LOCAL_MODES] & termios.ICANON
    except termios.error:
        return False


def _in_foreground() -> bool:
    """The system stops a background job that reads the terminal, and the run would stop with it."""
    try:
        return os.tcgetpgrp(sys.stdin.fileno()) == os.getpgrp()
    except OSError:
        return True
