"""The same calls with the same results. Polling with changing results is progress."""

from collections import deque

from outlast.base.text import clip, digest

from .rounds import Finding, Round
from .settings import LONGEST_CYCLE, Guards


class Repeat:
    def __init__(self) -> None:
        self._recent: deque[tuple[str, str]] = deque(maxlen=LONGEST_CYCLE)
        # For each length of cycle, how many rounds in a row have equalled the one that far back.
        self._echoes = dict.fromkeys(range(1, LONGEST_CYCLE + 1), 0)

    def observe(self, calls: Round) -> None:
        mark = digest(*sorted(call.tool + call.arguments + call.result for call in calls))
        for length in self._echoes:
            echoes = len(self._recent) >= length and self._recent[-length][0] == mark
            self._echoes[length] = self._echoes[length] + 1 if echoes else 0
        self._recent.append((mark, ", ".join(dict.fromkeys(call.tool for call in calls))))

    def notice(self, guards: Guards) -> Finding | None:
        for length in range(1, guards.repeat_cycle + 1) if guards.repeat else ():
            times, partway = divmod(self._echoes[length] + length, length)
            if times < 2:
                continue
            tools = clip(" then ".join(tools for _, tools in list(self._recent)[-length:]), 300)
            what = f"the same calls ({tools}) gave the same results {times} times in a row"
            if times >= guards.repeat_stop:
                return Finding(guard="repeat", text=f"No progress: {what}.", count=times, cause="repeat")
            if times == guards.repeat_warn and not partway:
                text = f"You are going in circles: {what}. Change your approach, or give your final answer."
                return Finding(guard="repeat", text=text, count=times)
        return None
