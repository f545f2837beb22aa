"""The campaign's model. It follows a script that the seed and the task decide, and logs each request."""

import asyncio
import random
import time
from typing import NamedTuple

from aiohttp import web

from support import ModelServer, call, calls, say

KEEP_ALIVES = say("Never sent.")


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


class Model(ModelServer):
    """Each reply's text is its request's place in `log`, so the record shows which request it came from.

    A fault gives its task a script of its own in `scripts`. A function in `troubles` sees each request for
    its task, and may return what to answer instead.
    """

    def __init__(self, seed):
        super().__init__(keep_requests=False)
        self.seed, self.log, self.scripts, self.troubles = seed, [], {}, {}
        self.respond = self._respond

    def _respond(self, request):
        task, text = request.task.split()[0], f"#{len(self.log)}#"
        self.log.append(Asked(task, request.turn, time.time(), request.raw.decode()))
        if (trouble := self.troubles.get(task)) and (instead := trouble(request)):
            return instead
        turns = self.scripts.get(task) or script(self.seed, task)
        return calls(*(turns[request.turn] if request.turn < len(turns) else ()), text=text, delay=0.2)

    async def _stream(self, http, wire, reply):
        if reply is not KEEP_ALIVES:
            return await super()._stream(http, wire, reply)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(http)
        while True:
            await response.write(b": keep-alive\n\n")
            await asyncio.sleep(0.5)
