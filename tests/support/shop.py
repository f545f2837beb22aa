"""The agents that worker processes serve in tests."""

import os
import time
from pathlib import Path

from outlast import Agent, Policy, ToolContext, tool

FOLDER = Path(os.environ["SHOP_FOLDER"])
MODEL = "openai-chat:gpt-4o"


def act(name, ctx):
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{name} {ctx.idempotency_key}\n")
    while (FOLDER / "hold").exists():
        time.sleep(0.02)


@tool(read_only=True)
def look(ctx: ToolContext, order: int) -> str:
    """Look an order up."""
    act("look", ctx)
    return f"Order {order} is unpaid."


@tool
def pay(ctx: ToolContext, cents: int) -> str:
    """Pay."""
    act("pay", ctx)
    return f"Paid {cents}."


clerk = Agent("clerk", model=MODEL, tools=[look, pay])
cashier = Agent("cashier", model=MODEL, tools=[look, pay], policy=Policy(allow=["tool:pay"]))
