"""The guards of one segment, together."""

from collections.abc import Sequence

from outlast.core.context.messages import Reply
from outlast.core.context.todo import TodoStep

from .boredom import Boredom
from .escalation import Escalation
from .monotony import Monotony
from .repeat import Repeat
from .rounds import Finding, Round
from .settings import Guards


class GuardState:
    """`silences` counts the replies in a row that could not be used."""

    def __init__(self) -> None:
        self.silences = 0
        self.escalation = Escalation()
        self._repeat, self._monotony, self._boredom = Repeat(), Monotony(), Boredom()
        self._news = self._call_in_text = False
        self._unusable: Reply | None = None

    def observe_reply(self, reply: Reply, *, call_in_text: bool) -> None:
        self._call_in_text = call_in_text
        self._unusable = None if reply.whole else reply
        self.silences = self.silences + 1 if self._unusable else 0
        self._news = self.silences > 0

    def observe_round(self, calls: Round, turn: int, todo: Sequence[TodoStep]) -> None:
        self._repeat.observe(calls)
        self._monotony.observe(calls)
        self._boredom.observe(calls, turn)
        self.escalation.observe(calls, todo)
        self._news = True

    def noticed(self) -> None:
        self._news = False

    def start_afresh(self) -> None:
        """A person has spoken or the run has slept, so doing the same again may now be progress."""
        self._repeat, self._monotony, self._boredom = Repeat(), Monotony(), Boredom()

    def notices(self, guards: Guards, boredom_notices: int) -> list[Finding]:
        """What is due before the next turn. One that stops the run comes alone."""
        if not self._news:
            return []
        if self._unusable:
            return [self._silence(guards, self._unusable)]
        repeat = self._repeat.notice(guards)
        due = [repeat or self._boredom.notice(guards, boredom_notices), self._monotony.notice(guards)]
        notices = [notice for notice in due if notice]
        return [notice for notice in notices if notice.cause][:1] or notices

    def _silence(self, guards: Guards, last: Reply) -> Finding:
        if last.stop == "max_tokens":
            length = f" of {last.usage.output_tokens:,} tokens" if last.usage else ""
            fault = (
                f"was cut off at the output limit{length}. Raise max_output_tokens, the budget or "
                "context_window, or ask for the work in smaller pieces."
            )
            advice = (
                "Your last reply was cut off at the output limit, so none of its calls were run. "
                "Try again. If it was long, do it in smaller pieces."
            )
        elif self._call_in_text:
            fault = "had a tool call written as text. Check that the model and its server support tools."
            advice = (
                "Your last reply had a tool call written as text, so it was not run. "
                "Make it as a real tool call, or give your final answer."
            )
        else:
            fault, advice = "was empty.", "Your last reply was empty. Call a tool, or give your final answer."
        if self.silences < guards.silences:
            return Finding(guard="no_output", text=advice, count=self.silences)
        text = f"The model gave {self.silences} unusable replies in a row. The last {fault}"
        return Finding(guard="no_output", text=text, count=self.silences, cause="no_output")
