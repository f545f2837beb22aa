"""An agent for worker processes, whose tools take their time. Each waits for a file of its name."""

import asyncio
import os
import time
from pathlib import Path

from outlast import Agent, Policy, ToolContext, tool
from outlast.activities.runtime import drain

FOLDER = Path(os.environ["SHOP_FOLDER"])
drain._SAFE_STEP_SECONDS = float(os.environ.get("SAFE_STEP_SECONDS", drain._SAFE_STEP_SECONDS))


def note(name, ctx):
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{name} {ctx.idempotency_key}\n")


async def act(name, ctx):
    note(name, ctx)
    while not (FOLDER / name).exists():
        await asyncio.sleep(0.02)
    await asyncio.sleep(0.1)
    return "Done."


@tool(read_only=True)
async def look(ctx: ToolContext) -> str:
    """Look."""
    return await act("look", ctx)


@tool(timeout=float(os.environ.get("PAY_SECONDS", "120")))
async def pay(ctx: ToolContext) -> str:
    """Pay."""
    return await act("pay", ctx)


@tool
async def ship(ctx: ToolContext) -> str:
    """Ship."""
    return await act("ship", ctx)


@tool(read_only=True)
async def block(ctx: ToolContext, seconds: float) -> str:
    """Block the event loop, and then let payments finish."""
    note("block", ctx)
    time.sleep(seconds)
    (FOLDER / "pay").touch()
    return "Done."


agent = Agent(
    "a",
    model="openai-chat:gpt-4o",
    tools=[look, pay, ship, block],
    policy=Policy(allow=["tool:pay", "tool:ship"]),
)
