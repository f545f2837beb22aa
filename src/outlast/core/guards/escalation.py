"""Steps of the todo list that were finished suspiciously, and deserve a second opinion."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

from outlast.core.context.todo import TODO_TOOL, TodoStep

from .rounds import Round
from .settings import Guards

_CLAIMS_A_TEST = re.compile(
    r"\b(run|ran|rerun|running|verif\w+|confirm\w*|check\w*|pass\w*)\b.{0,40}\b(tests?|pytest)\b"
    r"|\btests?\b.{0,40}\b(pass\w*|green|succeed\w*)\b|^\W*test\b|\btested\b",
    re.IGNORECASE,
)


@dataclass(slots=True)
class Span:
    """The calls made for one step. It holds no tool output."""

    text: str = ""
    tools: Counter[str] = field(default_factory=Counter)
    failed: int = 0
    tested: bool = False

    @property
    def calls(self) -> int:
        return self.tools.total()


@dataclass(frozen=True, slots=True)
class Suspect:
    span: Span
    why: str


class Escalation:
    def __init__(self) -> None:
        self._open = Span()
        self._finished: dict[str, Span] = {}
        self._fresh: list[Span] = []

    def observe(self, calls: Round, todo: Sequence[TodoStep]) -> None:
        """A step's span is the calls since the last step was finished."""
        for call in calls:
            if call.tool != TODO_TOOL:
                self._open.tools[call.tool] += 1
                self._open.failed += call.failed
                self._open.tested |= call.ran and (call.command or "test" in call.tool.lower())
        done = [step.text for step in todo if step.status == "done" and step.text not in self._finished]
        # Steps that are ticked off together share their calls, so each has only its part of them.
        share = (
            Counter({tool: -(-n // len(done)) for tool, n in self._open.tools.items()}) if done else Counter()
        )
        self._fresh = [
            Span(text, share, self._open.failed, self._open.tested) for text in dict.fromkeys(done)
        ]
        if done:
            self._finished.update((span.text, span) for span in self._fresh)
            self._open = Span()

    def judged(self, text: str) -> None:
        self._fresh = [span for span in self._fresh if span.text != text]

    def suspect(self, guards: Guards, attempted: int) -> Suspect | None:
        for span in self._fresh if guards.escalation and attempted < guards.escalation_limit else ():
            others = [other.calls for other in self._finished.values() if other is not span]
            if _CLAIMS_A_TEST.search(span.text) and not span.tested:
                return Suspect(span, "it claims a test, and no command was run for it")
            if len(others) >= 2 and span.calls >= max(
                guards.escalation_calls, guards.escalation_ratio * fmean(others)
            ):
                return Suspect(
                    span, f"it took {span.calls} calls, and the other steps {fmean(others):.1f} on average"
                )
        return None
