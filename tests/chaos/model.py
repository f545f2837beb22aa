"""The campaign's model. It follows a script that the seed and the task decide, and logs each request."""

import random
import time
from typing import NamedTuple

from support import call, calls, error, say


class Asked(NamedTuple):
    task: str
    turn: int
    at: float
    prompt: str


def script(seed, task):
    """The calls of each turn. A turn with none is an answer, and a resume goes on after the first."""
    rng, root = random.Random(f"{seed} {task}"), "-" not in task
    tools = rng.choices(["pay", "refund", "look", "job"], [4, 2, 3, 1], k=rng.randint(2, 4) if root else 2)
    turns = [[call(tool, label=f"{task}.{n}.{tool}")] for n, tool in enumerate(tools)]
    if root and (rng.random() < 0.2 or task == "r0"):
        turns.insert(1, [call("helper", task=f"{task}-{n}") for n in range(2)])
    return [*turns, [], [call("pay", label=f"{task}.last.pay")]] if root else turns


class Model:
    """Each reply's text is its request's place in `log`, so the record shows which request it came from."""

    def __init__(self, seed):
        self.seed, self.log, self.to_break, self.broken = seed, [], 0, 0

    def __call__(self, request):
        task = next(each["content"] for each in request.messages if each["role"] == "user").split()[0]
        text, turns = f"#{len(self.log)}#", script(self.seed, task)
        self.log.append(Asked(task, request.turn, time.time(), request.raw.decode()))
        if self.to_break > self.broken:
            self.broken += 1
            return say("This breaks off", cut=True) if self.broken % 4 else error(503, "Overloaded.")
        return calls(*(turns[request.turn] if request.turn < len(turns) else ()), text=text, delay=0.2)
