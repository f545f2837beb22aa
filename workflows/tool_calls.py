"""Running a turn's calls: in order, but neighbours that only read or delegate run together.

The calls that a turn has deferred keep that order among themselves, and hold up no other turn's.
"""

import asyncio
from datetime import datetime, timedelta
from itertools import groupby, islice, takewhile

from temporalio import workflow

from outlast.core.protocol.steps import WITHDRAW_TOOL, JoinChild, PendingCall, RunCall

from .children import Children
from .control import Control
from .dispatch import Dispatcher

_AT_ONCE = 64
# A workflow hears no signal between local activities, so after this long the next call is a regular one.
_LONGEST_HOLD_MS = 100
# A local call outlasts this only if its worker's event loop is held up.
_OVERDUE_MS = 400


class ToolCalls:
    def __init__(self, steps: Dispatcher, control: Control, children: Children) -> None:
        self._steps, self._control, self._children = steps, control, children
        self.held_ms, self._overdue = 0, False

    @property
    def in_turn(self) -> bool:
        """Whether the model's latest turn still lacks a result."""
        return any(not call.deferred for call in self._control.calls.values())

    def asleep_until(self) -> datetime | None:
        """When a call is next due, of a turn whose calls that could run all wait for a slow job."""
        times = ([call.wake_at for call in _neighbours(turn)] for turn in self._turns())
        asleep = (each for each in times if all(at and at > workflow.now() for at in each))
        return min((at for each in asleep for at in each if at), default=None)

    def withdrawal(self) -> PendingCall | None:
        """It waits for nothing, not even its turn's requests, or the call that it is to stop could start."""
        calls = self._control.calls.values() if self._control.has_deferred else ()
        return next((call for call in calls if call.tool == WITHDRAW_TOOL), None)

    def due(self, *, deferred: bool) -> list[PendingCall]:
        """The calls to run now. None of a turn's runs while one of them waits for a person."""
        for turn in self._turns():
            free = bool(turn[0].deferred) == deferred and not any(call.request for call in turn)
            if free and (due := list(islice(filter(self._is_due, _neighbours(turn)), _AT_ONCE))):
                return due
        return []

    async def run(self, calls: list[PendingCall]) -> None:
        self._overdue = False
        await asyncio.gather(*map(self._run, calls))
        if self._overdue and self.in_turn:
            # This ends the workflow task, so a cancel or a pause that has waited comes before the next call.
            await workflow.sleep(timedelta(milliseconds=1))

    def _turns(self) -> list[list[PendingCall]]:
        return [list(turn) for _, turn in groupby(self._control.calls.values(), lambda call: call.deferred)]

    def _is_due(self, call: PendingCall) -> bool:
        if call.child and self._control.has_deferred:
            return self._children.needs_attention(call.child)
        return call.wake_at is None or call.wake_at <= workflow.now()

    def _starts_locally(self, call: PendingCall) -> bool:
        if call.tries or self.held_ms > _LONGEST_HOLD_MS:
            return False
        if call.lane == "quick":
            return not self._steps.begun.host
        # A message must be heard before any call that it may be about.
        return call.local and not any(each.approved or each.deferred for each in self._control.calls.values())

    async def _run(self, call: PendingCall) -> None:
        if call.child:
            await self._delegate(call, call.child)
            return
        control, wakes, step = self._control, self._control.wakes, RunCall(call=call.call, tries=call.tries)
        after = control.track_stall()
        result = await self._steps.take(step, local=self._starts_locally(call), summary=call.tool)
        self.held_ms = result.held_ms and self.held_ms + result.held_ms
        self._overdue |= result.held_ms > _OVERDUE_MS
        after(result.stall)
        if result.error:
            control.fail(result.error)
        elif result.unheard:
            control.attend(unheard=True)
            control.set_calls([call.replace(approved=True, tries=call.tries + 1)])
        elif result.child:
            await self._delegate(call, result.child)
        elif result.request or result.stall or result.retry_in is not None:
            # A wake that came while the tool was looking may be for a job that finished just after.
            sleeps = result.retry_in and wakes == control.wakes
            wake_at = workflow.now() + timedelta(seconds=result.retry_in or 0) if sleeps else None
            control.set_calls([call.replace(request=result.request, wake_at=wake_at, tries=call.tries + 1)])
        else:
            control.finish(call.call)
        if withdrawn := control.calls.get(result.withdrawn or 0):
            if withdrawn.child:
                control.withdrawn.add(withdrawn.child)
            else:
                control.finish(withdrawn.call)

    async def _delegate(self, call: PendingCall, child: str) -> None:
        """The call stays, with its sub-agent, if the run has something else to do before that has ended."""
        control = self._control
        control.calls[call.call] = call.replace(child=child)
        if await self._children.run(child, call):
            totals = await self._steps.take(JoinChild(call=call.call, child=child), summary=call.tool)
            # Sub-agents finish in any order.
            control.totals = max(control.totals, totals, key=lambda each: each.usage.total)
            control.finish(call.call)


def _neighbours(turn: list[PendingCall]) -> list[PendingCall]:
    """The first call, with those after it when they all only read or delegate."""
    return list(takewhile(lambda call: call.lane != "alone", turn)) or turn[:1]
