"""Reasoning that a server leaves in the answer, between `<think>` tags."""

from typing import Literal

_OPEN, _CLOSE = "<think>", "</think>"


class ThinkFilter:
    """Drops a `<think>` section that opens a reply, however the deltas split it. Later tags are text."""

    def __init__(self) -> None:
        self._place: Literal["start", "inside", "after", "answer"] = "start"
        self._blank: list[str] = []
        self._held = ""

    def feed(self, delta: str) -> str:
        """The part of the answer that is now certain."""
        if self._place == "answer":
            return delta
        text, self._held = self._held + delta, ""
        if self._place == "start":
            start = text.lstrip()
            self._blank.append(text[: len(text) - len(start)])
            if not start.startswith(_OPEN):
                self._held = start
                return "" if _OPEN.startswith(start) else self.flush()
            self._place = "inside"
        if self._place == "inside":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                self._held = thought[-len(_CLOSE) :]
                return ""
            self._place = "after"
        if text := text.lstrip():
            self._place = "answer"
        return text

    def flush(self) -> str:
        """What was held back as the possible start of a tag."""
        if self._place != "start":
            return ""
        self._place = "answer"
        return "".join(self._blank) + self._held
