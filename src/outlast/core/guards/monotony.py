"""One tool alone, round after round, whatever its arguments."""

from .rounds import Finding, Round
from .settings import Guards


class Monotony:
    def __init__(self) -> None:
        self._tool: str | None = None
        self._rounds = 0

    def observe(self, calls: Round) -> None:
        tool = calls[0].tool if all(call.tool == calls[0].tool for call in calls) else None
        self._rounds = 0 if tool is None else self._rounds + 1 if tool == self._tool else 1
        self._tool = tool

    def notice(self, guards: Guards) -> Finding | None:
        what = f"{self._tool} and no other tool for {self._rounds} rounds"
        if guards.monotony and self._rounds >= guards.monotony_stop:
            return Finding(
                guard="monotony", text=f"The model called {what}.", count=self._rounds, cause="monotony"
            )
        if guards.monotony and self._rounds == guards.monotony_warn:
            text = f"You have called {what}. Act on what you have found, or give your final answer."
            return Finding(guard="monotony", text=text, count=self._rounds)
        return None
