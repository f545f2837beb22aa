"""The run's clock. What it notices is put on record as a signal, like anything else that changes a run."""

import contextlib
from collections.abc import Callable
from datetime import datetime

from temporalio import workflow

from outlast.core.protocol.steps import Signal

from .control import Control


async def wait_until(due: Callable[[], datetime | None], sooner: Callable[[], bool] = bool) -> None:
    """Wait until the time is due, or it has changed, or `sooner` holds."""
    at = due()
    with contextlib.suppress(TimeoutError):
        await workflow.wait_condition(
            lambda: sooner() or due() != at, timeout=at - workflow.now() if at else None
        )


async def keep_time(control: Control, deadline: datetime | None) -> None:
    """Post a signal when the deadline passes and when a request expires."""
    ticked: datetime | None = None

    def next_due() -> datetime | None:
        times = [r.expires_at for r in control.requests if ticked is None or r.expires_at > ticked]
        return min([*times, deadline] if deadline else times, default=None)

    while True:
        due, now = next_due(), workflow.now()
        if due and due <= now:
            passed = deadline is not None and deadline <= now
            control.post(Signal(name="deadline" if passed else "tick"))
            ticked, deadline = now, None if passed else deadline
        else:
            await wait_until(next_due)
