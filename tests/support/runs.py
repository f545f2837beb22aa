"""Looking at runs in tests."""

import asyncio

from support.processes import eventually
from support.replies import say

MODEL = "openai-chat:gpt-4o"


def turns(*replies, forced="Forced."):
    """A `respond` that goes by the transcript, so a retried call gets the same reply. The last repeats."""

    def respond(request):
        return say(forced) if request.tools_forbidden else replies[min(request.turn, len(replies) - 1)]

    return respond


async def next_request(run, timeout=30):
    """The run's oldest open request, once it has one."""
    async with asyncio.timeout(timeout):
        async for request in run.requests():
            return request
    raise AssertionError(f"The run ended with no request: {await run.result()}")


async def kinds(runs, run, kind):
    """The run's entries of one kind."""
    return await runs.store.entries(run.id, kinds=[kind])


async def reaches(runs, run, kind, count=1):
    async def enough():
        found = await kinds(runs, run, kind)
        return len(found) >= count and found

    return await eventually(enough)


async def histories(client, run_id):
    """The histories of a run's workflow, one for each rollover."""
    found, execution = [], None
    while True:
        history = await client.get_workflow_handle(run_id, run_id=execution).fetch_history()
        found.insert(0, history)
        execution = history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        if not execution:
            return found
