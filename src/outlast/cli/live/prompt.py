"""Putting a request to the person at the terminal."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from outlast.base.errors import InvalidInput
from outlast.cli.render.requests import argument_lines, heading
from outlast.cli.terminal import BAR, err
from outlast.core.protocol.offers import offered_rules
from outlast.core.protocol.requests import Choice, Request, RequestKind
from outlast.core.protocol.signals import DecisionDetails

from .edits import Arguments, as_text, in_editor, read_edit, with_values
from .keyboard import read_line


class Answer(NamedTuple):
    choice: Choice
    details: DecisionDetails


class _Question(NamedTuple):
    text: str
    words: dict[str, Choice]


_YES_OR_NO: dict[str, Choice] = {"y": "approve", "yes": "approve", "n": "deny", "no": "deny"}
_WIDE = {"write": ("write:**", "every edit in the workspace"), "exec": ("exec:*", "every sandboxed command")}
QUESTIONS: dict[RequestKind, _Question] = {
    "approval": _Question("Approve? y, n [reason]", _YES_OR_NO),
    "question": _Question("Your answer", {}),
    "plan": _Question("Approve the plan? y, n [reason], revise TEXT", {**_YES_OR_NO, "revise": "revise"}),
    "recovery": _Question(
        "retry, completed [result], or abort [reason]?",
        {"retry": "retry", "completed": "completed", "abort": "abort"},
    ),
}


def read_answer(kind: RequestKind, line: str) -> Answer | None:
    """None unless the line is clearly a choice. "yes but only once" is not one."""
    if kind == "question":
        return Answer("answer", {"text": line.strip()}) if line.strip() else None
    word, rest = _split(line)
    choice = QUESTIONS[kind].words.get(word)
    if choice is None or choice in (("approve", "retry") if rest else ("revise",)):
        return None
    details: DecisionDetails = {"text": rest} if choice in ("completed", "revise") else {"reason": rest}
    return Answer(choice, details if rest else {})


class Prompt:
    """The exchange about one request. An edit is a draft until it is approved, and outlasts a refusal.

    `finish_typing` takes away what was begun before a prompt is shown. `wide` offers to allow all of a kind.
    """

    def __init__(
        self, request: Request, finish_typing: Callable[[], Awaitable[None]], *, wide: bool = False
    ) -> None:
        self.request, self._finish_typing, self._wide = request, finish_typing, wide
        self._edited: Arguments | None = None
        self._unreadable: str | None = None

    async def ask(self) -> Answer | None:
        """Ask until there is an answer. None when the input ends."""
        while True:
            await self._finish_typing()
            self._show()
            if not (line := await read_line()).endswith("\n"):
                return None
            err.answered()
            try:
                if answer := await self._take(line):
                    return answer
            except InvalidInput as error:
                err.line((str(error), "yellow"))

    @property
    def _offered(self) -> list[str]:
        """An edit may change what the call touches, which only the run can work out."""
        return [str(rule) for rule in offered_rules(self.request)] if self._edited is None else []

    @property
    def _all_like_it(self) -> dict[str, str]:
        """Rules for all edits or all commands, with what each means. A firm ask would not heed them."""
        acts = dict.fromkeys(subject.act for subject in self.request.subjects if subject.act != "read")
        offered = (
            self._wide and not self.request.firm and self._edited is None and acts.keys() <= _WIDE.keys()
        )
        return dict(_WIDE[act] for act in acts) if offered else {}

    def _show(self) -> None:
        text = QUESTIONS[self.request.kind].text
        if self.request.kind == "approval":
            if offered := self._offered:
                err.lines([heading("r approves, and remembers"), *([BAR, rule] for rule in offered)])
            if wide := self._all_like_it:
                err.lines(
                    [heading("a approves, and remembers"), *([BAR, f"{rule}  {wide[rule]}"] for rule in wide)]
                )
            if not self.request.firm:
                text += f", r {'[RULE]' if offered else 'RULE'} to remember"
            text += ", a for all" * bool(wide) + ", e to edit"
            if self._edited is not None:
                err.lines([heading("Edited arguments"), *argument_lines(self._edited)])
                text = text.replace("Approve?", "Approve as edited?") + ", u to undo"
        err.prompt((text, "bold"), " > ")

    async def _take(self, line: str) -> Answer | None:
        answer = read_answer(self.request.kind, line)
        if self.request.kind != "approval":
            return answer
        match _split(line):
            case "r" | "remember", rule:
                answer = Answer("approve", {"remember": self._to_remember(rule)})
            case "a" | "all", "" if self._all_like_it:
                answer = Answer("approve", {"remember": list(self._all_like_it)})
            case "e" | "edit", change:
                await self._edit(change)
            case "u" | "undo", "":
                self._edited = self._unreadable = None
        if answer and answer.choice == "approve":
            answer.details["arguments"] = self._edited
        return answer

    def _to_remember(self, rule: str) -> list[str]:
        if self.request.firm:
            raise InvalidInput("No remembered rule would stop this kind of request. Approve it with y.")
        if not (rules := [rule] if rule else self._offered):
            raise InvalidInput("There is no rule on offer. Give your own, as in: r write:src/**")
        return rules

    async def _edit(self, change: str) -> None:
        original = self.request.arguments or {}
        current = original if self._edited is None else self._edited
        if change:
            edited = read_edit(change) if change.startswith("{") else with_values(current, [change])
        else:
            # Text that turns out not to be JSON is there to mend at the next edit.
            self._unreadable = await in_editor(self._unreadable or as_text(current))
            edited = read_edit(self._unreadable)
        self._edited, self._unreadable = None if as_text(edited) == as_text(original) else edited, None


def _split(line: str) -> tuple[str, str]:
    word, _, rest = line.strip().partition(" ")
    return word.lower().rstrip(","), rest.strip()
