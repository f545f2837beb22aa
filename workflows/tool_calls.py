"""Running a turn's calls: in order, but neighbours that only read or delegate run together."""

import asyncio
from datetime import datetime, timedelta
from itertools import islice, takewhile

from temporalio import workflow

from outlast.core.protocol.steps import JoinChild, PendingCall, RunCall

from .children import Children
from .control import Control
from .dispatch import Dispatcher

_AT_ONCE = 64


class ToolCalls:
    def __init__(self, steps: Dispatcher, control: Control, children: Children) -> None:
        self._steps, self._control, self._children = steps, control, children

    def asleep_until(self) -> datetime | None:
        """When the next call is due, if all that could run are waiting for a slow job."""
        times = [call.wake_at for call in self._neighbours()]
        return min(filter(None, times)) if times and all(at and at > workflow.now() for at in times) else None

    async def run_next(self) -> None:
        due = (call for call in self._neighbours() if call.wake_at is None or call.wake_at <= workflow.now())
        await asyncio.gather(*map(self._run, list(islice(due, _AT_ONCE))))

    def _neighbours(self) -> list[PendingCall]:
        """The first call, with those after it when they all only read or delegate."""
        left = self._control.calls.values()
        return list(takewhile(lambda call: call.lane != "alone", left)) or list(islice(left, 1))

    async def _run(self, call: PendingCall) -> None:
        if call.child:
            await self._delegate(call, call.child)
            return
        control, wakes, step = self._control, self._control.wakes, RunCall(call=call.call, tries=call.tries)
        after = control.track_stall()
        result = await self._steps.take(
            step, local=call.lane == "quick" and not call.tries, summary=call.tool
        )
        after(result.stall)
        if result.child:
            await self._delegate(call, result.child)
        elif result.request or result.stall or result.retry_in is not None:
            # A wake that came while the tool was looking may be for a job that finished just after.
            sleeps = result.retry_in and wakes == control.wakes
            wake_at = workflow.now() + timedelta(seconds=result.retry_in or 0) if sleeps else None
            control.set_calls([call.replace(request=result.request, wake_at=wake_at, tries=call.tries + 1)])
        else:
            del control.calls[call.call]

    async def _delegate(self, call: PendingCall, child: str) -> None:
        """The call stays, with its sub-agent, if the run is to roll over before that has ended."""
        control = self._control
        control.calls[call.call] = call.replace(child=child)
        if await self._children.run(child, call.call, call.tool):
            totals = await self._steps.take(JoinChild(call=call.call, child=child), summary=call.tool)
            # Sub-agents finish in any order.
            control.totals = max(control.totals, totals, key=lambda each: each.usage.total)
            del control.calls[call.call]
