"""What a `ModelServer` can be told to answer."""

import json
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple[tuple[str, str], ...] = ()
    stop: str | None = None
    usage: tuple[int, int] | None = None
    delay: float = 0
    hang: bool = False
    cut: bool = False


@dataclass(frozen=True)
class Error:
    status: int
    message: str
    code: str | None = None
    headers: dict[str, str] = field(default_factory=dict)


def say(text, *, stop=None, usage=None, delay=0, hang=False, cut=False):
    """Stream `text`, after `delay` seconds.

    `stop` is either vendor's word, such as "length" or "refusal"; it is translated for the other.
    `usage` is (input, output) tokens. `hang` then holds the stream open until the client closes it.
    `cut` drops the connection halfway through the text.
    """
    return Reply(text, (), stop, usage, delay, hang, cut)


def call(name, /, **arguments):
    """Call one tool."""
    return raw_call(name, json.dumps(arguments))


def raw_call(name, arguments_text):
    """Call one tool with arguments that need not be JSON."""
    return Reply(calls=((name, arguments_text),))


def calls(*replies, text="", **options):
    """Make several calls in one turn. `options` are those of `say`."""
    return Reply(text, tuple(each for reply in replies for each in reply.calls), **options)


def error(status, message, *, code=None, headers=None):
    """Answer with an HTTP error in the vendor's envelope."""
    return Error(status, message, code, headers or {})
