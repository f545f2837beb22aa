"""A turn's calls: they wait for people together, then run in order."""

import asyncio
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from itertools import islice, takewhile

from temporalio import workflow

from outlast.core.protocol.steps import JoinChild, PendingCall, RunCall, Totals

from .children import Children
from .dispatch import Steps
from .signals import Inbox

_AT_ONCE = 64


class Calls:
    """The calls that have no result yet, in the order that the model made them."""

    def __init__(self, steps: Steps, inbox: Inbox, count: Callable[[Totals], None]) -> None:
        self.children = Children(inbox)
        self._steps, self._inbox, self._count = steps, inbox, count
        self._left: dict[int, PendingCall] = {}
        self._wakes = inbox.wakes

    def add(self, calls: Iterable[PendingCall]) -> None:
        for call in calls:
            self._left[call.call] = call
            if call.request:
                self._inbox.open(call.request)

    def left(self) -> tuple[PendingCall, ...]:
        """What remains once the decisions and wake signals so far are applied."""
        inbox = self._inbox
        woken, self._wakes = self._wakes != inbox.wakes, inbox.wakes
        for call in list(self._left.values()) if woken or inbox.closed else ():
            if call.request and call.request.request_id in inbox.closed:
                if inbox.closed.pop(call.request.request_id):
                    self._left[call.call] = call.replace(request=None)
                else:
                    del self._left[call.call]
            elif woken and call.wake_at:
                self._left[call.call] = call.replace(wake_at=None)
        return tuple(self._left.values())

    def asleep_until(self) -> datetime | None:
        """When the next call is due, if all that could run are waiting for a slow job."""
        times = [call.wake_at for call in self._neighbours()]
        return min(filter(None, times)) if times and all(at and at > workflow.now() for at in times) else None

    async def run_next(self) -> None:
        due = (call for call in self._neighbours() if call.wake_at is None or call.wake_at <= workflow.now())
        await asyncio.gather(*map(self._run, list(islice(due, _AT_ONCE))))

    def _neighbours(self) -> list[PendingCall]:
        """The first call, with those after it when they all only read or delegate."""
        left = self.left()
        return list(takewhile(lambda call: call.lane != "alone", left)) or list(left[:1])

    async def _run(self, call: PendingCall) -> None:
        wakes, step = self._inbox.wakes, RunCall(call=call.call, tries=call.tries)
        ran = await self._steps.take(step, local=call.lane == "quick" and not call.tries, summary=call.tool)
        if ran.child:
            await self.children.run(ran.child, call.call, call.tool)
            self._count(await self._steps.take(JoinChild(call=call.call, child=ran.child), summary=call.tool))
        if ran.request or ran.retry_in is not None:
            # A wake that came while the tool was looking may be for a job that finished just after.
            sleeps = ran.retry_in and wakes == self._inbox.wakes
            wake_at = workflow.now() + timedelta(seconds=ran.retry_in or 0) if sleeps else None
            update = {"request": ran.request, "wake_at": wake_at, "tries": call.tries + 1}
            self.add([call.replace(**update)])
        else:
            del self._left[call.call]
