"""What a caller's type checker must infer. `make lint` checks this file with mypy and pyright."""

# pyright: reportUnnecessaryTypeIgnoreComment=error
from dataclasses import dataclass
from typing import Any, Literal, assert_type

from outlast import Agent, Done, ModelSettings, Run, RunResult, Runs, ToolContext, run_agent, tool
from outlast.testing import Environment


@dataclass
class Shop:
    prompt: str


@dataclass
class Invoice:
    cents: int


@tool
def greet(ctx: ToolContext[Shop], bare: ToolContext) -> str:
    assert_type(ctx.deps, Shop)
    assert_type(bare.deps, Any)
    return ctx.deps.prompt


def prompt(ctx: ToolContext[Shop]) -> str:
    return ctx.deps.prompt


async def settings(ctx: ToolContext[Shop]) -> ModelSettings:
    return ModelSettings(api_key=ctx.context["key"])


clerk = Agent("clerk", model="a:b", instructions=prompt, settings=settings, tools=[greet], output=Invoice)
assert_type(clerk, Agent[Shop, Invoice])
assert_type(Agent("plain", model="a:b"), Agent[Any, Any])
assert_type(Agent("many", model="a:b", output=list[Invoice]), Agent[Any, list[Invoice]])
Agent("vote", model="a:b", output=Literal["yes", "no"])
assert_type(Agent[Any, Shop | Invoice]("or", model="a:b", output=Shop | Invoice), Agent[Any, Shop | Invoice])
Agent[Shop]("shop", model="a:b", instructions=lambda ctx: assert_type(ctx.deps, Shop).prompt)
Agent[Invoice]("wrong", model="a:b", instructions=prompt)  # type: ignore[arg-type]
served: list[Agent] = [clerk]


async def use(runs: Runs, env: Environment) -> None:
    run = await runs.start(clerk, "Bill it.")
    assert_type(run, Run[Invoice])
    result = await run.result()
    assert_type(result.output, Invoice | None)
    if isinstance(result.outcome, Done):
        assert_type(result.outcome.output, Invoice | None)
    answer = await (await runs.send(clerk, "Again.", id="chat")).reply()
    assert_type(answer.result, RunResult[Invoice] | None)
    assert_type(await runs.start("clerk", "Bill it."), Run[Any])
    assert_type(await run_agent(clerk, "Bill it."), RunResult[Invoice])
    assert_type(await run_agent("clerk", "Bill it.", output=Invoice), RunResult[Invoice])
    assert_type((await env.run(clerk, "Bill it.")).result, RunResult[Invoice])
