"""Which caps bind a run today, and how much each allows."""

import asyncio

from outlast.activities.runtime.attempts import Attempt
from outlast.activities.runtime.errors import Outage, StepError
from outlast.base.text import clip
from outlast.core.log.state import RunState
from outlast.core.protocol.outcomes import Error
from outlast.core.spending.caps import Allowance, Cap
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.threads import call_function

_SECONDS = 30


async def allowances(attempt: Attempt) -> list[Allowance] | StepError:
    """Those of the run's agent and of the agents above it, or why no model call may be made."""

    def look(state: RunState) -> list[Cap]:
        names = (*state.above, *state.agents)
        return [cap for name in dict.fromkeys(names) for cap in attempt.worker.agents[name].caps]

    found = []
    # Every run locks its labels in the same order.
    for cap in sorted(await attempt.peek(look), key=lambda cap: cap.label):
        try:
            found.append(cap.allowing(await _usd(attempt, cap)))
        except Exception as error:
            message = f'The cap on "{cap.label}" has no amount: {attempt.worker.redactor.describe(error)}'
            return Outage(Error(kind="cap", message=clip(message, 4000)))
    return found


async def _usd(attempt: Attempt, cap: Cap) -> object:
    if not callable(cap.usd):
        return cap.usd
    run = await attempt.peek(attempt.run_context)
    with redacted_logs(attempt.worker.redactor):
        task = asyncio.ensure_future(call_function(cap.usd, run.tool_context()))
    if not await attempt.inflight.wait(task, _SECONDS):
        task.cancel()
        raise TimeoutError(f"its function was stopped, or took more than {_SECONDS} s")
    return task.result()
