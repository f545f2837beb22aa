"""A real small model. Set OUTLAST_LOCAL_MODEL to the address of a Chat Completions server to run this."""

import os

import pytest
from pydantic import BaseModel

from outlast import Agent, Budget, ModelSettings, tool

ADDRESS = os.environ.get("OUTLAST_LOCAL_MODEL")


class Order(BaseModel):
    cents: int


@pytest.mark.skipif(not ADDRESS, reason="OUTLAST_LOCAL_MODEL is not set")
@pytest.mark.timeout(900)
async def test_a_real_model_calls_a_tool_and_gives_a_right_typed_answer(serve):
    asked = []

    @tool(read_only=True)
    def find_order(order_id: int) -> str:
        """Look an order up."""
        asked.append(order_id)
        return "The order costs 1999 cents."

    settings = ModelSettings(base_url=ADDRESS, temperature=0, max_output_tokens=200)
    agent = Agent(
        "a",
        model="openai-chat:local",
        settings=settings,
        tools=[find_order],
        output=Order,
        budget=Budget(turns=8),
    )
    runs = await serve(agent)

    result = await (
        await runs.start(agent, "Use the find_order tool to look up order 1042. What does it cost in cents?")
    ).result()

    assert asked[:1] == [1042]
    assert (result.ok, result.outcome.output) == (True, Order(cents=1999))
