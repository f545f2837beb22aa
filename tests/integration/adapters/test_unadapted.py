"""Another framework's tool is refused until it has been through its adapter."""

import pytest

from outlast import Agent, InvalidInput
from outlast.activities.runtime.errors import Outage
from outlast.activities.runtime.hooks import RunHooks
from outlast.activities.runtime.resolving import resolve
from outlast.activities.runtime.run import RunContext
from outlast.activities.runtime.worker import WorkerContext
from outlast.core.policy.policy import Gate
from outlast.store import Store
from support import MODEL


def pay(cents: int) -> str:
    """Pays."""


@pytest.mark.parametrize(
    ("package", "make", "adapter"),
    [
        ("agents", lambda sdk: sdk.function_tool(pay), "openai_agents"),
        ("langchain_core.tools", lambda lc: lc.tool(pay), "langchain"),
        ("pydantic_ai", lambda ai: ai.Tool(pay), "pydantic_ai"),
        ("pydantic_ai", lambda ai: ai.FunctionToolset([pay]), "pydantic_ai"),
    ],
)
async def test_the_error_names_the_adapter_however_the_tool_is_given(load, package, make, adapter):
    foreign, advice = make(load(package)), f"outlast.adapters.{adapter}.tools"
    for given in (foreign, [foreign], [[foreign]]):
        with pytest.raises(InvalidInput, match=advice):
            Agent("a", model=MODEL, tools=given)

        agent = Agent("a", model=MODEL, tools=lambda ctx, given=given: given)
        worker = WorkerContext([agent], store=Store.of(None), deps=None, rollover_events=100)
        run = RunContext(worker=worker, agent=agent, run_id="r", gate=Gate(), hooks=RunHooks(worker, {}))
        with pytest.raises(Outage, match=advice):
            await resolve(run)
