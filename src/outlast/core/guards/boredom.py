"""One target that keeps giving the same result, by any tool. It never stops a run."""

from collections import deque

from .rounds import Finding, Round
from .settings import Guards

_NOTICES_A_TARGET = 2


class Boredom:
    def __init__(self) -> None:
        self._turns: deque[tuple[int, dict[tuple[str, str], str]]] = deque(maxlen=256)

    def observe(self, calls: Round, turn: int) -> None:
        self._turns.append((turn, {(call.target, call.result): call.label for call in calls if call.ran}))

    def notice(self, guards: Guards, given: int) -> Finding | None:
        """`given` is how many notices the run has had."""
        if not guards.boredom or given >= guards.boredom_limit or not self._turns:
            return None
        for key, label in self._turns[-1][1].items():
            times = self._times(key, guards.boredom_gap)
            if times % guards.boredom_every == 0 and times <= guards.boredom_every * _NOTICES_A_TARGET:
                text = f"Looking at {label} has given the same result {times} times. Move on."
                return Finding(guard="boredom", text=text, count=times)
        return None

    def _times(self, key: tuple[str, str], gap: int) -> int:
        times, last = 0, self._turns[-1][0]
        for turn, seen in reversed(self._turns):
            if last - turn > gap:
                break
            if key in seen:
                times, last = times + 1, turn
        return times
