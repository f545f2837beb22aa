"""The guards of one segment, together."""

from collections.abc import Sequence

from outlast.core.entries import Noticed
from outlast.core.todo import TodoStep

from .boredom import Boredom
from .escalation import Escalation
from .monotony import Monotony
from .repeat import Repeat
from .rounds import Round
from .settings import Guards


class Watch:
    """`silences` counts the cut-off or empty replies in a row."""

    def __init__(self) -> None:
        self.silences = 0
        self.escalation = Escalation()
        self._repeat, self._monotony, self._boredom = Repeat(), Monotony(), Boredom()
        self._news = False

    def observe_reply(self, *, whole: bool) -> None:
        self.silences = 0 if whole else self.silences + 1
        self._news = not whole

    def observe_round(self, calls: Round, turn: int, todo: Sequence[TodoStep]) -> None:
        self._repeat.observe(calls)
        self._monotony.observe(calls)
        self._boredom.observe(calls, turn)
        self.escalation.observe(calls, todo)
        self._news = True

    def noticed(self) -> None:
        self._news = False

    def steered(self) -> None:
        """A person has said something new, so the model starts with a clean slate."""
        self._repeat, self._monotony, self._boredom = Repeat(), Monotony(), Boredom()

    def notices(self, guards: Guards, boredom_notices: int) -> list[Noticed]:
        """What is due before the next turn. One that stops the run comes alone."""
        if not self._news:
            return []
        if self.silences:
            return [self._silence(guards)]
        repeat = self._repeat.notice(guards)
        due = [repeat or self._boredom.notice(guards, boredom_notices), self._monotony.notice(guards)]
        notices = [notice for notice in due if notice]
        return [notice for notice in notices if notice.cause][:1] or notices

    def _silence(self, guards: Guards) -> Noticed:
        if self.silences >= guards.silences:
            text = f"The model gave {self.silences} cut-off or empty replies in a row."
            return Noticed(guard="no_output", text=text, count=self.silences, cause="no_output")
        text = (
            "Your last reply was empty or was cut off at the output limit, so none of its calls were run. "
            "Try again, more briefly."
        )
        return Noticed(guard="no_output", text=text, count=self.silences)
