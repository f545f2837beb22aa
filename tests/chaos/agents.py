"""What the campaign's workers serve. Each payment leaves its label in a ledger outside the store."""

import os
import time
from pathlib import Path

from outlast import Agent, NotReady, Policy, ToolContext, tool

FOLDER = Path(os.environ["CHAOS_FOLDER"])
MODEL = "openai-chat:gpt-4o"


def transfer(ctx, label):
    # A fault can fall before the effect, or between the effect and its report.
    time.sleep(0.3)
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{label} {ctx.idempotency_key}\n")
    time.sleep(0.5)
    return f"Moved {label}"


@tool
def pay(ctx: ToolContext, label: str) -> str:
    """Pay, with nobody's approval."""
    return transfer(ctx, label)


@tool
def refund(ctx: ToolContext, label: str) -> str:
    """Refund, once a person approves."""
    return transfer(ctx, label)


@tool(read_only=True, quick=True)
async def look(label: str) -> str:
    """Look something up."""
    return f"Saw {label}"


@tool(read_only=True)
def job(label: str) -> str:
    """Wait for a job that takes two seconds."""
    begun = FOLDER / f"job-{label}"
    if not begun.exists():
        begun.touch()
    if time.time() - begun.stat().st_mtime < 2:
        raise NotReady(retry_in=1)
    return f"Finished {label}"


TOOLS, POLICY = [pay, refund, look, job], Policy(allow=["tool:pay"])
helper = Agent("helper", model=MODEL, tools=TOOLS, policy=POLICY)
clerk = Agent("clerk", model=MODEL, tools=TOOLS, policy=POLICY, subagents=[helper])
