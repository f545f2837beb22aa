"""`Display`, and the phrases that it is made of."""

from typing import Literal

from outlast.base.records import Record
from outlast.core.log import entries as e

Tone = Literal["plain", "info", "good", "warn", "bad"]


class Display(Record):
    """Something as a word, a line about it, and the longer text that it carries.

    Attributes:
        text, code: The body: prose, then what needs a fixed-width font.
        minor: It is bookkeeping, which a short view may leave out.
        run_id: The other run that the headline is about.
    """

    word: str
    tone: Tone
    headline: str = ""
    text: str = ""
    code: str = ""
    minor: bool = False
    run_id: str | None = None

    @property
    def body(self) -> str:
        return as_lines(self.text, self.code)


def display(word: str, tone: Tone, headline: str = "", text: str = "", **more: object) -> Display:
    return Display(word=word, tone=tone, headline=headline, text=text).replace(**more)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def money(usd: float | None, unknown: str = "cost unknown") -> str:
    if usd is None:
        return unknown
    if 0 < usd < 0.0001:
        return "<$0.0001"
    return f"${usd:,.4f}" if 0 < usd < 1 else f"${usd:,.2f}"


def spend(tokens: int, usd: float | None, *, complete: bool = True) -> str:
    return f"{'' if complete else 'at least '}{count(tokens, 'token')}, {money(usd)}"


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return f"{max(seconds, 0):.1f} s"


def signature(entry: e.BaseEntry) -> str:
    forms = {"by": "by {}", "via": "via {}", "reason": "({})"}
    return " ".join(
        form.format(value) for name, form in forms.items() if (value := getattr(entry, name, None))
    )


def as_list(*parts: str | Literal[False] | None) -> str:
    return ", ".join(part for part in parts if part)


def as_lines(*parts: str | Literal[False] | None) -> str:
    return "\n".join(part for part in parts if part)
