"""A user's module, as the sandbox loads it again for each workflow: plain imports, an agent and workflows."""

import asyncio
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path

from pydantic import BaseModel
from temporalio import activity, workflow

from outlast import Agent, Budget, Done, Policy, run_agent, start_agent, tool
from outlast.checks import FilesExist
from outlast.testing import ScriptedModel, call, say
from outlast.toolkit import fetch, files, shell, todo


class Quote(BaseModel):
    cents: int
    note: str = ""


@dataclass
class Job:
    agent: str
    task: str = "Go"
    id: str | None = None


@tool
async def pay(cents: int) -> str:
    """Pay a sum.

    Args:
        cents: How much.
    """
    return "paid"


@activity.defn
async def publish(cents: int) -> str:
    return f"published {cents}"


quoter = Agent("quoter", model=ScriptedModel(say(Quote(cents=7, note="classified answer"))), output=Quote)
payer = Agent("payer", model=ScriptedModel(say("Paying.", call(pay, cents=1)), "Paid."), tools=[pay])
coder = Agent(
    "coder",
    model="anthropic:claude-sonnet-4-5",
    tools=[files(), shell(), fetch(), todo()],
    workspace=Path("checkout"),
    policy=Policy(allow=["write:src/**"]),
    checks=[FilesExist("out.txt")],
)


@workflow.defn
class Publish:
    @workflow.run
    async def run(self, task: str) -> str:
        result = await run_agent(
            quoter,
            task,
            id=f"{workflow.info().workflow_id}-run",
            budget=Budget(deadline="1h"),
            policy=Policy(deny=["tool:pay"]),
            context={"tenant": 1},
            labels={"team": "a"},
        )
        match result.outcome:
            case Done(output=Quote(cents=cents)):
                return await workflow.execute_activity(
                    publish, cents, start_to_close_timeout=timedelta(seconds=30)
                )
        return repr(result)


@workflow.defn
class Changes:
    @workflow.run
    async def run(self, task: str) -> str:
        return repr(await run_agent(replace(quoter, instructions="Quote more."), task))


@workflow.defn
class Report:
    @workflow.run
    async def run(self, job: Job) -> dict:
        result = await run_agent(job.agent, job.task, id=job.id, output=Quote)
        typed = isinstance(getattr(result.outcome, "output", None), Quote)
        return {**result.model_dump(mode="json"), "typed": typed, "ok": result.ok}


@workflow.defn
class Say:
    @workflow.run
    async def run(self, options: dict) -> list:
        run = await start_agent(options.pop("agent"), options.pop("task"), **options)
        try:
            result = await run.result()
        except asyncio.CancelledError:
            result = await run.result()
        return [result.outcome.kind, result.text or result.outcome.error.message]


@workflow.defn
class Impatient:
    @workflow.run
    async def run(self, run_id: str) -> list:
        run = await start_agent(payer, "Go", id=run_id)
        await run.steer("Be quick.")
        try:
            await run.result()
        except asyncio.CancelledError:
            result = await run.result()
            return [result.outcome.kind, result.text, result.outcome.turns]
        return []
