"""What the Temporal UI says about a run."""

import re
from collections.abc import Callable

from temporalio import workflow

from outlast.core.protocol.outcomes import State
from outlast.core.protocol.requests import Pending

_SHOWN = 20


async def show_details(look: Callable[[], tuple[State, list[Pending]]]) -> None:
    """Keep the workflow's details current. They are served by a query, and add nothing to history."""
    shown = None

    def changed() -> bool:
        return look() != shown

    while True:
        await workflow.wait_condition(changed)
        workflow.set_current_details(_describe(*(shown := look())))


def _describe(state: State, pending: list[Pending]) -> str:
    lines = [f"**{state.capitalize()}**"]
    for request in pending[:_SHOWN]:
        # The UI renders Markdown, and a tool's name is the only text here that a user chose.
        tool = re.sub(r"[^\w-]", "_", request.tool or "")
        until = f"{request.expires_at:%Y-%m-%d %H:%M} UTC"
        lines.append(f"- {request.kind} for `{tool}`: `{request.request_id}`, until {until}")
    return "\n".join(lines)
