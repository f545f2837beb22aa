"""The methods that send signals, which every handle on a run shares.

To add a signal that carries only `by` and `reason`, give it a line in `PLAIN_SIGNALS` and a method.
`SIGNALS`, the command line and the console take it from here, and its docstring is the command's help.
This module is apart from the payloads because the command line loads it at start-up, and pydantic is slow.
"""

from abc import ABC, abstractmethod

# What the run does on each signal.
PLAIN_SIGNALS = {
    "pause": "holds once its current step is done",
    "unpause": "goes on",
    "wake": "ends its sleep or stall, and tries again now",
    "cancel": "stops",
}


class SignalMethods(ABC):
    """`by` and `reason` go in the audit."""

    @abstractmethod
    async def _signal(self, name: str, **fields: object) -> None:
        """Send the signal with a payload of these fields."""

    async def pause(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Hold a run once its current step is done."""
        await self._signal("pause", by=by, reason=reason)

    async def unpause(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Let a paused run go on."""
        await self._signal("unpause", by=by, reason=reason)

    async def wake(self, *, by: str | None = None, reason: str | None = None) -> None:
        """End a run's sleep, or make a stalled run try again now."""
        await self._signal("wake", by=by, reason=reason)

    async def cancel(self, *, by: str | None = None, reason: str | None = None) -> None:
        """Stop a run. It keeps the work done so far. This does nothing to a run that has ended."""
        await self._signal("cancel", by=by, reason=reason)

    async def steer(self, text: str, *, by: str | None = None) -> None:
        """Say something to a run's model before its next turn."""
        await self._signal("steer", text=text, by=by)
