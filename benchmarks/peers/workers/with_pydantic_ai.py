"""A worker for Pydantic AI on Temporal."""

import asyncio
import os

from pydantic_ai import UsageLimits
from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow
from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from pydantic_ai_agent import SHARED, make_agent
    from reading import NO_LIMIT, QUEUE

agent = SHARED or make_agent()


@workflow.defn
class Reader(PydanticAIWorkflow):
    __pydantic_ai_agents__ = (agent,)

    @workflow.run
    async def run(self, task: str) -> str:
        result = await agent.run(task, usage_limits=UsageLimits(request_limit=NO_LIMIT))
        return result.output


async def serve() -> None:
    client = await Client.connect(os.environ["TEMPORAL_ADDRESS"], plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue=QUEUE, workflows=[Reader]):
        print(f"Serving {QUEUE}")
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(serve())
