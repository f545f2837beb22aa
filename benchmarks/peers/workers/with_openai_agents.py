"""A worker for the OpenAI Agents SDK on Temporal."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow

with workflow.unsafe.imports_passed_through():
    import reading
    from agents import Agent, OpenAIProvider, Runner, set_trace_processors
    from temporalio.client import Client
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool
    from temporalio.worker import Worker

TIMEOUT = timedelta(seconds=60)


@activity.defn
async def page(n: int) -> str:
    """Read one page."""
    return await reading.page(n)


@workflow.defn
class Reader:
    @workflow.run
    async def run(self, task: str) -> str:
        agent = Agent(
            name="reader",
            model=reading.MODEL,
            instructions=reading.INSTRUCTIONS,
            tools=[activity_as_tool(page, start_to_close_timeout=TIMEOUT)],
        )
        result = await Runner.run(agent, task, max_turns=reading.NO_LIMIT)
        return str(result.final_output)


async def serve() -> None:
    # Without this and OPENAI_AGENTS_DISABLE_TRACING, traces are uploaded.
    set_trace_processors([])
    plugin = OpenAIAgentsPlugin(
        model_params=ModelActivityParameters(start_to_close_timeout=TIMEOUT),
        # Every contender speaks Chat Completions.
        model_provider=OpenAIProvider(use_responses=False),
    )
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[plugin])
    async with Worker(client, task_queue=reading.QUEUE, workflows=[Reader], activities=[page]):
        print(f"Serving {reading.QUEUE}")
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
