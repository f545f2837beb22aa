"""A transcript in Markdown. Whatever a person, model or tool wrote goes in code, where it stays text."""

import re

from outlast.presentation import Display

from ..terminal import visible


def span(text: str) -> str:
    ticks, line = _ticks(text, 1), visible(text)
    padding = " " * ("`" in line)
    return f"{ticks}{padding}{line}{padding}{ticks}" if line else ""


def fenced(text: str) -> str:
    fence, body = _ticks(text, 3), text.removesuffix("\n")
    return f"{fence}\n{body}\n{fence}\n\n" if text else ""


def section(shown: Display, when: str = "") -> str:
    head = " ".join(filter(None, [f"**{shown.word}**", when, span(shown.headline)]))
    return f"{head}\n\n{fenced(shown.text)}{fenced(shown.code)}"


def _ticks(text: str, least: int) -> str:
    """More than the text has in a row, so that it cannot close them."""
    return "`" * max(least, max(map(len, re.findall("`+", text)), default=0) + 1)
