"""What the person types while no prompt is showing, which is a message for the model."""

import asyncio
from typing import NoReturn

from outlast.base.errors import InvalidInput, RunEnded
from outlast.cli.terminal import err
from outlast.client import Run

from .keyboard import at_terminal, read_line, take_typed

# A person who has just sent a line may be starting another.
_PAUSE_SECONDS = 0.7
# What is typed too early or too late for a prompt.
_ANSWERS = ("y", "yes", "n", "no", "r", "a")


class Steering:
    """A line is sent by a task of its own, so that a request which opens meanwhile does not lose it."""

    def __init__(self, run: Run, by: str) -> None:
        self._run, self._by = run, by
        self._lines: asyncio.Queue[str] = asyncio.Queue()
        self._unfinished = ""
        self._typing_until = 0.0

    async def listen(self) -> NoReturn:
        """Take lines until cancelled."""
        while True:
            self._take(await (read_line(leave_to_pager=True) if at_terminal() else asyncio.Future[str]()))

    async def finish_typing(self) -> None:
        """Call it before a prompt. No part of a message that was begun before then can answer the prompt."""
        while at_terminal():
            self._take(await take_typed())
            if self._unfinished:
                err.prompt(
                    ("A request is waiting. First finish your message", "bold"), " > ", self._unfinished
                )
                self._take(await read_line() or "\n")
                err.answered()
            elif (pause := self._typing_until - asyncio.get_running_loop().time()) > 0:
                await asyncio.sleep(pause)
            else:
                return

    async def send(self) -> None:
        """Send lines until cancelled."""
        while True:
            line = await self._lines.get()
            try:
                await self._run.steer(line, by=self._by)
            except (RunEnded, InvalidInput) as error:
                err.line((f"Your message was not sent. {error}", "yellow"))

    def _take(self, typed: str) -> None:
        *lines, self._unfinished = (self._unfinished + typed).split("\n")
        for line in filter(None, map(str.strip, lines)):
            if line.lower() in _ANSWERS:
                err.line((f'No prompt was showing, so "{line}" answers nothing.', "yellow"))
            else:
                self._lines.put_nowait(line)
                self._typing_until = asyncio.get_running_loop().time() + _PAUSE_SECONDS
