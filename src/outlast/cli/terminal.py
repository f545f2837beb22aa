"""Everything that the commands print passes through here.

Text is never read as markup, and `visible` spells out whatever could move the cursor, reorder a line
or hide in one.
"""

import json
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Literal, TypeAlias

from pydantic_core import to_jsonable_python
from rich.cells import cell_len, chop_cells, set_cell_size
from rich.console import Console
from rich.text import Text

Part: TypeAlias = str | tuple[str, str]
Line: TypeAlias = Sequence[Part]

_UNUSUAL = re.compile(r"[^ -~]")
# Letters and marks by category, which draw nothing.
_BLANKS = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\uffa0\U000e0100-\U000e01ef]")
_SHORT = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def visible(text: str, *, keep: str = "") -> str:
    """Spell out control, bidi and invisible characters as JSON would, apart from those in `keep`."""

    def spell(found: re.Match[str]) -> str:
        character = found[0]
        if character in keep or (character.isprintable() and not _BLANKS.match(character)):
            return character
        if keep and unicodedata.category(character) == "Zs":
            return character
        return _SHORT.get(character) or json.dumps(character)[1:-1].replace("\x7f", r"\u007f")

    return _UNUSUAL.sub(spell, text)


def json_text(value: object, *, indent: int | None = 2) -> str:
    return visible(json.dumps(to_jsonable_python(value), indent=indent, ensure_ascii=False), keep="\n") + "\n"


def quoted(text: str, style: str = "") -> list[Line]:
    """Text of several lines, each behind a bar, so that none can pass for one of Outlast's own."""
    return [[BAR, (line.expandtabs(4), style)] for line in text.removesuffix("\n").split("\n")]


STYLES = {"plain": "bold", "info": "cyan", "good": "green", "warn": "yellow", "bad": "red"}
BAR: Part = ("  │ ", "dim")


class Output:
    """One of the two streams. Colour and wrapping are for terminals alone."""

    def __init__(self, name: Literal["stdout", "stderr"]) -> None:
        self._name = name
        self._mid_line = False

    @cached_property
    def _console(self) -> Console:
        getattr(sys, self._name).reconfigure(errors="backslashreplace")
        return Console(stderr=self._name == "stderr", soft_wrap=True, highlight=False, markup=False)

    @property
    def width(self) -> int | None:
        return self._console.width if self._console.is_terminal else None

    def line(self, *parts: Part) -> None:
        """Print one line. A part is text, or text and its style."""
        self.lines([parts])

    def prompt(self, *parts: Part) -> None:
        self.lines([parts], end="")
        self._mid_line = True

    def answered(self) -> None:
        """The person's Enter has ended the prompt's line."""
        self._mid_line = False

    def lines(self, lines: Iterable[Line], *, end: str = "\n") -> None:
        for output in (out, err):
            if output is self or (output.width and self.width):
                output.end_line()
        console = self._console
        rows = [row for line in lines for row in self._fold([_styled(part) for part in line])]
        if rows and console.is_terminal:
            console.print(Text("\n").join(Text.assemble(*row) for row in rows), end=end)
        elif rows:
            self._write("\n".join("".join(text for text, _ in row) for row in rows) + end)

    def table(self, header: Sequence[str], rows: Sequence[Line]) -> None:
        """Aligned columns. In a terminal, the last one is cut to fit."""
        cells = [[_styled(part) for part in row] for row in ([(name, "bold") for name in header], *rows)]
        widths = [max(cell_len(row[column][0]) for row in cells) + 2 for column in range(len(header) - 1)]
        room = max(self.width - sum(widths), 20) if self.width else None
        for *first, (last, style) in cells:
            cut = set_cell_size(last, room - 1) + "…" if room and cell_len(last) > room else last
            padded = [
                (set_cell_size(text, width), own) for (text, own), width in zip(first, widths, strict=True)
            ]
            self.line(*padded, (cut, style))

    def stream(self, text: str) -> None:
        """More of a text that is arriving."""
        if text:
            self._write(visible(text, keep="\n\t\u200c\u200d"))
            self._mid_line = not text.endswith("\n")

    def exact(self, text: str) -> None:
        """UTF-8 with nothing spelled out, for a program to read. It must not go to a terminal."""
        stream = getattr(sys, self._name).buffer
        stream.write(text.encode())
        stream.flush()

    def end_line(self) -> None:
        if self._mid_line:
            self.stream("\n")

    def json(self, value: object, *, indent: int | None = 2) -> None:
        self._write(json_text(value, indent=indent))

    def report(self, value: object, *lines: Line, json: bool) -> None:
        """A command's result: the value for `--json`, and otherwise the lines."""
        return self.json(value) if json else self.lines(lines)

    def _write(self, text: str) -> None:
        self._console.file.write(text)
        self._console.file.flush()

    def _fold(self, parts: list[tuple[str, str]]) -> list[list[tuple[str, str]]]:
        """The terminal would wrap a long quoted line to the margin, where it could pass for another."""
        if len(parts) != 2 or parts[0] != BAR or not self.width:
            return [parts]
        (bar, (text, style)), room = parts, max(self.width - len(BAR[0]), 8)
        return [[bar, (piece, style)] for piece in chop_cells(text, room) or [""]]


def _styled(part: Part) -> tuple[str, str]:
    text, style = (part, "") if isinstance(part, str) else part
    return visible(text), style


out, err = Output("stdout"), Output("stderr")
