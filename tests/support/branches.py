"""An agent whose workspace is on the machine that prepared it."""

import os
from pathlib import Path

from outlast import Agent, ToolContext, tool

FOLDER, HOST = Path(os.environ["SHOP_FOLDER"]), os.environ["OUTLAST_HOST"]


def prepare(ctx: ToolContext) -> Path:
    (folder := FOLDER / HOST).mkdir(exist_ok=True)
    return folder


@tool(read_only=True, quick=True)
async def where(ctx: ToolContext, n: int) -> str:
    """Name the host that runs the call, and the one that has the workspace."""
    return f"{HOST} in {ctx.workspace.name}"


@tool
def pay(cents: int) -> str:
    """Pay."""
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"pay {cents}\n")
    return "Paid."


branch = Agent("branch", model="openai-chat:gpt-4o", tools=[where, pay], workspace=prepare)
