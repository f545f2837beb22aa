"""A turn's calls: they wait for people together, then run in order."""

import asyncio
from collections.abc import Iterable
from itertools import takewhile

from outlast.core.steps import Planned, RunCall

from .inbox import Inbox
from .steps import Steps

_AT_ONCE = 64


class Calls:
    """The calls that have no result yet, in the order that the model made them."""

    def __init__(self, steps: Steps, inbox: Inbox) -> None:
        self._steps, self._inbox = steps, inbox
        self._left: dict[int, Planned] = {}

    def add(self, calls: Iterable[Planned]) -> None:
        for call in calls:
            self._left[call.call] = call
            if call.request:
                self._inbox.open(call.request)

    def left(self) -> tuple[Planned, ...]:
        """What remains once the decisions so far are applied."""
        for call in list(self._left.values()):
            if call.request and call.request.request_id in self._inbox.closed:
                if self._inbox.closed.pop(call.request.request_id):
                    self._left[call.call] = call.model_copy(update={"request": None})
                else:
                    del self._left[call.call]
        return tuple(self._left.values())

    async def run_next(self) -> None:
        """Run the first call, with its neighbours when they all only read."""
        left = self.left()
        batch = list(takewhile(lambda call: call.lane != "alone", left[:_AT_ONCE])) or left[:1]
        await asyncio.gather(*(self._run(call) for call in batch))

    async def _run(self, call: Planned) -> None:
        step = RunCall(call=call.call, tries=call.tries)
        ran = await self._steps.take(step, local=call.lane == "quick", summary=call.tool)
        if ran.request or ran.again:
            self.add([call.model_copy(update={"request": ran.request, "tries": call.tries + 1})])
        else:
            del self._left[call.call]
