"""A run's entries."""

from collections.abc import Iterable, Iterator

from outlast.base.text import clip
from outlast.core.log.entries import Entry
from outlast.core.log.turns import Turns
from outlast.explanations import describe_turn
from outlast.presentation import Display, describe_entry

from ..terminal import STYLES, Line, quoted

_WORD = 10
_TIME = len("00:00:00  ")


def entry_line(shown: Display, width: int | None) -> Line:
    """The headline and as much of the body as fits."""
    room = max((width or 160) - _WORD - 1, 40)
    start = " ".join(shown.body[: 4 * room].split())
    left = room - len(shown.headline) - 2
    rest = f"{'  ' if shown.headline else ''}{clip(start, left)}" if start and left > 8 else ""
    style = "dim" if shown.minor else STYLES[shown.tone]
    return [(f"{shown.word:<{_WORD - 1}} ", style), shown.headline, (rest, "dim")]


def trail(entries: Iterable[Entry], *, brief: bool, width: int | None) -> Iterator[Line]:
    """The audit trail: every entry with its time, and its whole text unless `brief`.

    Each turn's figures follow the entry that completes it.
    """
    day, turns = None, Turns()
    for entry in entries:
        at, shown = entry.at.astimezone(), describe_entry(entry)
        if at.date() != day:
            day = at.date()
            yield [(f"{at:%Y-%m-%d (%Z)}", "dim")]
        head = shown if brief else shown.replace(text="", code="")
        yield [(f"{at:%H:%M:%S}  ", "dim"), *entry_line(head, width and width - _TIME)]
        if shown.body and not brief:
            yield from quoted(shown.body)
        if turn := turns.take(entry):
            figures = describe_turn(turn)
            yield [" " * _TIME, *entry_line(figures.replace(text=""), width and width - _TIME)]
            yield from ([" " * (_TIME + _WORD), line] for line in figures.text.splitlines())
