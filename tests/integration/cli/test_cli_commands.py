"""The worker, and the commands that report on its runs and direct them."""

import asyncio
import getpass
import json

import psutil
import pytest

from outlast import Runs, Store
from outlast.embedded import server
from support import WorkerProcess, call, eventually, say

TOOLS = """
from outlast import tool

@tool
async def pay(cents: int) -> str:
    "Pay."
    return f"paid {cents}"

@tool
def ship() -> str:
    "Ship."
    from outlast import InDoubt
    raise InDoubt("the carrier did not answer")
"""
AGENTS = """
from outlast import Agent, Policy
from shop_tools import pay, ship

clerk = Agent("clerk", model="openai-chat:gpt-4o", tools=[pay, ship], policy=Policy(allow=["tool:ship"]))
other = Agent("other", model="openai-chat:gpt-4o")
"""


@pytest.mark.usefixtures("shared_server")
async def test_a_workers_runs_are_watched_and_decided(model_server, client, task_queue, tmp_path, cli, spawn):
    (tmp_path / "shop_tools.py").write_text(TOOLS)
    (tmp_path / "shop.py").write_text(AGENTS)
    first = {"ship": call("ship")}
    model_server.respond = lambda request: (
        say(f"Heard: {request.last_text}")
        if request.turn
        else first.get(request.last_text, call("pay", cents=5))
    )
    worker = WorkerProcess(tmp_path / "shop.py", task_queue)
    runs = Runs(client, store=Store(), task_queue=task_queue)
    approved, denied, cancelled, terminated, shipped = [
        await runs.start("clerk", task) for task in ("pay", "pay", "pay", "pay", "ship")
    ]
    watcher = spawn("watch", approved.id)

    async def command(*args):
        return await asyncio.to_thread(cli, *args)

    async def all_waiting():
        return len(await runs.inbox()) == 5

    await eventually(all_waiting)
    assert f'Serving clerk, other on task queue "{task_queue}" at 127.0.0.1:' in worker.output
    await client.get_workflow_handle(terminated.id).terminate()
    inbox = (await command("inbox")).stdout
    for expected in ("cents: 5", "no rule allows tool:pay", "retry|completed|abort", "4 requests waiting"):
        assert expected in inbox
    assert "terminated" in (await command("runs", "--search", terminated.id)).stdout
    assert json.loads((await command("show", approved.id, "--json")).stdout)["summary"] is None

    watcher.expect("outlast approve")
    [request] = await runs.store.requests(approved.id)
    assert (await command("approve", approved.id)).stdout.startswith("Accepted")
    late = await command("deny", request.request_id)
    assert late.exit_code == 10
    assert f"{getpass.getuser()} has already approved" in late.stderr
    assert watcher.finish() == 0
    assert "via cli" in watcher.output
    assert "Heard: paid 5" in watcher.output

    assert json.loads((await command("deny", denied.id, "--reason", "too much", "--json")).stdout)["accepted"]
    assert "too much" in (await denied.result()).text

    assert "takes retry or completed or abort" in (await command("approve", shipped.id)).stderr
    assert (await command("resolve", shipped.id, "completed", "--text", "parcel 7")).exit_code == 0
    assert (await shipped.result()).text == "Heard: parcel 7"

    assert (await command("cancel", cancelled.id)).stdout.startswith("Cancelled")
    assert "already ended" in (await command("cancel", cancelled.id)).stdout
    assert "no open request" in (await command("approve", cancelled.id)).stderr
    assert worker.terminate() == 0
    assert "Traceback" not in worker.output


def test_the_demo_leaves_no_process_and_a_record_that_needs_no_server(tmp_path, spawn, cli):
    for name in ("workflows.py", "activities.py"):
        (tmp_path / name).write_text("raise SystemExit('the wrong module')")
    demo = spawn("demo")
    assert demo.finish() == 0
    for expected in (
        "scripted",
        "SIGKILL",
        "approval signal itself",
        "sent back to the model",
        "Verified: every check passed",
        "Receipt verified",
        " 0 repeated",
        "Done",
    ):
        assert expected in demo.output
    workers = [int(part.partition(".")[0]) for part in demo.output.split("as process ")[1:]]
    assert len(set(workers)) == 2
    assert not any(map(psutil.pid_exists, workers))

    [run] = json.loads(cli("runs", "--json").stdout)
    shown = json.loads(cli("show", run["run_id"], "--json").stdout)
    assert list(shown) == ["summary", "result", "turns", "tool_calls", "entries"]
    assert [each["tool"] for each in shown["tool_calls"]] == ["read_file", "edit_file"]
    assert "  │ def average(numbers):" in cli("show", run["run_id"]).stdout
    assert shown["result"]["outcome"]["text"] in cli("watch", run["run_id"]).stdout
    events = [json.loads(line) for line in cli("watch", run["run_id"], "--json").stdout.splitlines()]
    assert [event for event in events if event["kind"] != "text"] == shown["entries"]
    assert cli("inbox").stdout == "Nothing is waiting.\n"
    assert server() is None
    assert "not running" in cli("down").stdout
