"""Putting a request to the person at the terminal."""

import asyncio
import os
import sys
import termios
from typing import NamedTuple

from outlast.core.requests import Choice, Request, RequestKind

from .terminal import err


class Answer(NamedTuple):
    choice: Choice
    details: dict[str, str]


class _Question(NamedTuple):
    text: str
    words: dict[str, Choice]


QUESTIONS: dict[RequestKind, _Question] = {
    "approval": _Question(
        "Approve? y, or n [reason]", {"y": "approve", "yes": "approve", "n": "deny", "no": "deny"}
    ),
    "recovery": _Question(
        "retry, completed [result], or abort [reason]?",
        {"retry": "retry", "completed": "completed", "abort": "abort"},
    ),
}


def at_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty()


def read_answer(kind: RequestKind, line: str) -> Answer | None:
    """None unless the line is clearly a choice. "yes but only once" is not one."""
    word, _, rest = line.strip().partition(" ")
    choice, rest = QUESTIONS[kind].words.get(word.lower().rstrip(",")), rest.strip()
    if choice is None or (rest and choice in ("approve", "retry")):
        return None
    return Answer(choice, {"text" if choice == "completed" else "reason": rest} if rest else {})


async def ask(request: Request) -> Answer | None:
    """Ask until there is an answer. None when the input ends."""
    # What was typed before the request was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    while True:
        err.prompt((QUESTIONS[request.kind].text, "bold"), " > ")
        if not (line := await _read_line()).endswith("\n"):
            return None
        err.answered()
        if answer := read_answer(request.kind, line):
            return answer


async def _read_line() -> str:
    """Unlike a thread in `input()`, this can be cancelled when someone decides elsewhere."""
    loop, descriptor, ready = asyncio.get_running_loop(), sys.stdin.fileno(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)
    return os.read(descriptor, 65536).decode(errors="replace")
