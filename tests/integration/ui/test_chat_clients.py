"""The manual's routes, driven by each protocol's own client package."""

import asyncio
import json
import os
import re
import shutil
from collections import Counter
from pathlib import Path

import pytest

from outlast import Agent, Approval, Policy, tool, ui
from outlast.checks import Check
from outlast.console import Server
from outlast.toolkit import ask_user
from support import MODEL, call, calls, error, say

HERE = Path(__file__).parent
PAGE = HERE.parents[2] / "docs/how-to/stream-a-chat-to-a-browser.md"
REPLIES = {
    "Find.": calls(call("find_order", order=7), call("audit", key="secret"), text="Looking."),
    "Close.": call("close"),
    "Close twice.": call("close", twice=True),
    "Refund.": call("refund", card="secret"),
    "Ask.": call("ask_user", question="Which?"),
    "Delegate.": call("support", task="Close."),
    "Guess.": say("A bad answer."),
    "Fail.": error(400, "A secret."),
}


@tool(read_only=True)
async def find_order(order: int) -> str:
    return "Shipped."


@tool(read_only=True)
async def audit(key: str) -> str:
    raise ValueError("A secret.")


@tool
async def close(twice: bool = False) -> str:
    return "A secret."


@tool
async def refund(card: str) -> str:
    return "A secret."


@pytest.mark.usefixtures("patient_deciders")
@pytest.mark.parametrize("protocol", ["vercel", "ag_ui"])
async def test_a_real_client_shows_each_thing_once(protocol, serve, model_server, task_queue):
    if not (shutil.which("node") and (HERE / "node_modules").is_dir()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Run `make chat-clients`.")
    tries = Counter()

    def respond(asked):
        tries[said := asked.last_text.partition("\n")[0]] += 1
        return REPLIES.get(said) or say("That is all.", cut=said == "Break." and tries[said] == 1)

    model_server.respond = respond
    agent = Agent(
        "support",
        model=MODEL,
        tools=[find_order, audit, close, refund, ask_user()],
        subagents=["support"],
        checks=[Check(lambda ctx: "A bad" not in ctx.text, name="not bad")],
        policy=Policy(approvers={"tool:refund": Approval(role="finance")}),
    )
    runs, manual = await serve(agent), {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL)[1], manual)
    app = manual["chat_app"](runs, getattr(ui, protocol), getattr(ui, f"{protocol}_messages"))

    @app.post("/finance/{request_id}")
    async def approve(request_id: str):
        run = await runs.get(f"{task_queue}/deferred")
        await run.decide(request_id, "approve", by="fin", roles=["finance"])

    async def signed_in(scope, receive, send):
        await app({**scope, "state": {"user": task_queue}}, receive, send)

    serving = asyncio.create_task((server := Server(signed_in)).run())
    node = await asyncio.create_subprocess_exec(
        "node", HERE / "clients.js", protocol, server.url, stdout=asyncio.subprocess.PIPE
    )
    try:
        shown = json.loads((await node.communicate())[0])
    finally:
        if node.returncode is None:
            node.kill()
        server.stop()
        await serving

    end, sdk = "That is all.", protocol == "vercel"
    found = ["Find.", "Looking.", 'find_order {"order":7} Shipped.', "audit {} It failed.", end]
    waited = (
        ["refund {} open", "There?", end, "refund {} Done."] if sdk else ["refund {} Done.", "There?", end]
    )
    assert [each for each in shown.pop("delegated") if "close" not in each] == [
        "Delegate.",
        "support {} Done.",
        end,
    ]
    assert shown == {
        "cut": found,
        "reloaded": found,
        "decided": ["Close.", "close {} Done.", end, "Close twice.", "close {} Denied.", end],
        "deferred": ["Refund.", *waited, end],
        "asked": ["Ask.", "Which?", *["Seven."] * sdk, end],
        "checked": ["Guess.", end],
        "broken": ["Break.", end],
        "failed": ["Fail.", "error: The assistant could not finish. Please try again."],
    }
    assert (await (await runs.get(f"{task_queue}/cut")).messages())[0].attachments[0].data == b"Notes"
