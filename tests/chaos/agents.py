"""What the campaign's workers serve. Each payment leaves its label in a ledger outside the store."""

import asyncio
import os
import secrets
import signal
import time
from pathlib import Path

from chaos.holds import Hold
from outlast import Agent, ModelSettings, NotReady, Policy, ToolContext, tool
from outlast.activities.runtime.calls import RunningCalls
from outlast.core.log.transcript import OpenCall
from outlast.testing import ScriptedModel
from outlast.toolkit import wait

FOLDER = Path(os.environ["CHAOS_FOLDER"])
MODEL = "openai-chat:gpt-4o"

if os.environ.get("CHAOS_PLANT") == "rerun":
    # A bug for the campaign to find: a payment runs again, and nobody is asked.
    OpenCall.in_doubt = property(lambda call: False)

# These tools are slow, so that faults can be aimed at them. Half of their calls start locally all the same.
RunningCalls.answers_quickly = lambda _, tool: tool.quick or secrets.choice((True, False))


def transfer(ctx, label):
    # A fault can fall before the effect, or between the effect and its report.
    time.sleep(0.3)
    with (FOLDER / "ledger").open("a") as ledger:
        ledger.write(f"{label} {ctx.idempotency_key}\n")
    time.sleep(0.5)
    Hold(FOLDER, label).stay()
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


@tool(read_only=True)
def browse(label: str) -> None:
    """Read for a long time."""
    Hold(FOLDER, label).stay()


@tool(read_only=True)
async def hog(label: str) -> None:
    """Block the event loop."""
    Hold(FOLDER, label).stay()


@tool(read_only=True)
def crash(label: str) -> None:
    """Kill the process."""
    Hold(FOLDER, label).stay()
    os.kill(os.getpid(), signal.SIGKILL)


class BrokenModel(ScriptedModel):
    async def complete(self, prompt, stream):
        if "CancelledError" in prompt.messages[0].text:
            raise asyncio.CancelledError


TOOLS, POLICY = [pay, refund, look, job, browse, hog, crash, wait()], Policy(allow=["tool:pay"])
helper = Agent("helper", model=MODEL, tools=TOOLS, policy=POLICY)
clerk = Agent("clerk", model=MODEL, tools=TOOLS, policy=POLICY, subagents=[helper])
watchful = Agent("watchful", model=MODEL, tools=TOOLS, policy=POLICY, settings=ModelSettings(idle_timeout=3))
broken = Agent("broken", model=BrokenModel())
if os.environ.get("CHAOS_WITHOUT") != "hasty":
    hasty = Agent("hasty", model=MODEL, tools=TOOLS, policy=POLICY, settings=ModelSettings(retry_for=2))
