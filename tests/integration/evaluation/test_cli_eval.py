"""`outlast eval` beside a production that every setting leads to."""

import asyncio
import json
import signal
import socket
import subprocess
from contextlib import closing

import psutil
import pytest

from outlast import Store
from outlast.cli.agents.python_file import load_agents
from support import eventually, outlast
from support.processes import COMMAND, environment

AGENT = """
import asyncio, os, pathlib
from outlast import Agent, Cap, tool
from outlast.testing import ScriptedModel, call

@tool
def refund(cents: int) -> str:
    return "Refunded."

async def pay(prompt):
    if "HOLD" in os.environ:
        pathlib.Path(os.environ["HOLD"]).touch()
        await asyncio.Event().wait()
    return call(refund, cents=int(os.environ.get("CENTS", 500)))

def length(recorded, new):
    return len(new.result.text)

support = Agent("support", model=ScriptedModel(pay, "Done."), tools=[refund], caps=[Cap("tenant", usd=1)])
"""


@pytest.fixture
async def production(record, tmp_path, monkeypatch):
    """The id of a run with the label tenant=acme. The temporary folder is the test's own from then on."""
    (file := tmp_path / "agent-file.py").write_text(AGENT)
    monkeypatch.syspath_prepend(tmp_path)
    [agent] = load_agents(file)
    [wanted] = await record(agent, "Refund", labels={"tenant": "acme"})
    await record(agent, "Refund", labels={"tenant": "initech"})
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return wanted.run_id


async def test_it_reports_a_regression_and_nothing_reaches_production(production, env, tmp_path):
    async def holdings():
        with closing(Store(env.store_url)) as store:
            return await store.runs(), await store.spend(), sorted(env.home.rglob("*/*"))

    before = await holdings()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        settings = {
            "CENTS": "900",
            "OUTLAST_STORE": env.store_url,
            "TEMPORAL_ADDRESS": address,
            "OUTLAST_WEBHOOK_URL": f"http://{address}/hook",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}",
        }
        options = ["--label", "tenant=acme", "--scorer", "agent-file.py:length", "--json"]
        done = await asyncio.to_thread(outlast, "eval", "agent-file.py", *options, env=settings, cwd=tmp_path)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    assert (done.returncode, done.stderr) == (12, f"[1/1] {production} regressed\n")
    report = json.loads(done.stdout)
    assert report["runs"][0]["regressions"][1] == 'New side effect: refund {"cents":900}'
    assert report["scores"] == {"length": 5}
    assert (await holdings(), list((tmp_path / "tmp").iterdir())) == (before, [])


async def test_its_store_is_private_and_goes_with_its_server_at_an_interrupt(production, tmp_path):
    saved = await asyncio.to_thread(outlast, "save", production, "run.json", cwd=tmp_path)
    assert "holds the run's messages" in saved.stdout
    settings = environment({"HOLD": str(tmp_path / "held")})
    command = [*COMMAND, "eval", "agent-file.py:support", "run.json"]
    process = await asyncio.create_subprocess_exec(
        *command, env=settings, cwd=tmp_path, stdin=subprocess.DEVNULL
    )
    try:
        await eventually((tmp_path / "held").exists, timeout=90)
        [folder], [server] = (tmp_path / "tmp").glob("outlast-eval-*"), psutil.Process(process.pid).children()
        assert (folder.stat().st_mode & 0o077, (folder / "store.db").exists()) == (0, True)
    finally:
        process.send_signal(signal.SIGINT)
        status = await process.wait()
    assert (status, folder.exists()) == (130, False)
    assert not server.is_running() or server.status() == psutil.STATUS_ZOMBIE
