"""Erasing leaves nothing of a run, in the store or in Temporal."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing

import pytest
from temporalio.worker import Worker

import outlast
from outlast import Agent, Budget, InvalidInput, OutlastPlugin, Policy, RunNotFound, Webhook
from outlast.activities.tools.recover import record_late
from outlast.cli.agents.saved_options import PrivateQueue
from outlast.core.protocol.steps import WORKFLOW
from outlast.embedded import temporal_client
from outlast.store.prune import _delete
from outlast.testing import ScriptedModel, call
from outlast.toolkit import Sandbox, shell
from outlast.toolkit.paths import set_aside
from support import next_request
from support import outlast as command


async def pay(memo: str) -> str:
    return f"Paid {memo}"


def files_with(folder, text):
    """In either case, since the words for searching are kept in lower case."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if text.lower().encode() in file.read_bytes().lower()]


def timers_with(folder, text):
    with closing(sqlite3.connect(folder / "temporal" / "temporal.db")) as database:
        return database.execute(
            "SELECT count(*) FROM timer_tasks WHERE instr(data, ?)", [text.encode()]
        ).fetchone()[0]


async def test_a_tenants_runs_leave_no_bytes_and_others_stay(
    outlast_home, model_server, tmp_path, monkeypatch
):
    payer = Agent("payer", model=ScriptedModel(call(pay, memo="ZEBRA"), "Done."), tools=[pay])
    (tmp_path / "work.sh").write_text("echo ZEBRA | tee stray /tmp/note $XDG_CACHE_HOME/note")
    steps = [] if Sandbox().shortfall() else [call("shell", command="sh work.sh")]
    plain = Agent("plain", model=ScriptedModel("Hi.", "Again."))
    lead = Agent(
        "lead",
        model=ScriptedModel(
            *steps, call("plain", task="Hi."), call("payer", task="ZEBRA"), "Done.", "Again."
        ),
        subagents=[payer, plain],
        tools=[shell()],
        workspace=tmp_path,
        policy=Policy(allow=["exec:*", "write:src/**"]),
        budget=Budget(deadline=3600),
    )
    # The mock refuses these posts, so their workflows stay open.
    webhook = Webhook(url=f"{model_server.url}/hook", secret="key")
    plugin = OutlastPlugin(lead, plain, webhook=webhook, rollover_events=20)
    async with temporal_client() as client, Worker(client, task_queue="outlast", plugins=[plugin]):
        runs = outlast.Runs(client, store=plugin.store)

        async def asking(n):
            run = await runs.start(lead, "ZEBRA " * 20_000, id=f'ZEBRA"{n}', labels={"tenant": "ZEBRA"})
            await next_request(run)
            return run

        # One at a time, since either could set aside the stray file of the other.
        ended, live = await asking(1), await asking(2)
        await (await next_request(ended)).approve()
        await ended.result()
        await (await runs.resume(ended.id, "ZEBRA again")).result()
        # A sub-agent that no worker has begun likewise has a workflow and no record.
        [child] = await runs.list(root=ended.id, agent="plain")
        await runs.store.database.write(_delete, [child.run_id])
        assert not steps or files_with(set_aside(ended.id), "ZEBRA") == ["stray"]
        with (queue := PrivateQueue.new()).new_log() as log:
            log.write(b"ZEBRA")
        unserved = outlast.Runs(client, store=plugin.store, task_queue=queue.name)
        queued = await unserved.start("lead", "ZEBRA", id="ZEBRA", labels={"tenant": "ZEBRA"})
        await client.get_workflow_handle(queued.id).terminate()
        other = await runs.start(plain, "Hello.", id="GIRAFFE", labels={"tenant": "other"})
        await other.result()
        fork = await runs.fork(other.id, "More.")
        await fork.result()
        assert {"store.db-wal", "temporal.db-wal"} & set(files_with(outlast_home, "ZEBRA"))

        with pytest.raises(InvalidInput, match="which runs"):
            await runs.erase(labels={})
        assert "--yes" in (await asyncio.to_thread(command, "erase", "--label", "tenant=ZEBRA")).stderr
        address = client.service_client.config.target_host
        monkeypatch.setenv("TEMPORAL_ADDRESS", address.replace("127.0.0.1", "localhost"))
        done = await asyncio.to_thread(command, "erase", "--label", "tenant=ZEBRA", "--yes", "--json")

        assert json.loads(done.stdout) == {"removed": [queued.id, live.id, ended.id], "kept": {}, "forks": {}}
        assert files_with(outlast_home, "ZEBRA") == []
        assert timers_with(outlast_home, other.id)
        with pytest.raises(RunNotFound):
            await runs.get(ended.id)
        assert (await runs.store.verify(other.id)).ok
        assert (await runs.spend(labels={"tenant": "ZEBRA"})).calls == 11 + 2 * len(steps)

        await outlast.Runs(client, store=plugin.store, task_queue="unserved").resume(other.id, "Queued.")
        await client.start_workflow(
            WORKFLOW, {"agent": "plain", "task": "Hi."}, id="bare", task_queue="unserved"
        )
        assert (await runs.erase("bare", dry_run=True)).removed == ["bare"]
        with pytest.raises(InvalidInput, match="labels are text"):
            await runs.erase(labels={"tenant": 1})
        erased = await runs.erase([other.id, "bare", "unknown"])
        assert (erased.removed, list(erased.kept), erased.forks) == (
            [other.id, "bare"],
            ["unknown"],
            {fork.id: other.id},
        )
    plugin.store.close()


async def test_a_late_result_of_an_erased_run_does_not_reach_the_next_with_its_id(serve, monkeypatch):
    began, go, handled = threading.Event(), threading.Event(), asyncio.Event()

    def slow() -> str:
        began.set()
        go.wait(60)
        return "ZEBRA"

    async def watched(*given):
        try:
            await record_late(*given)
        finally:
            handled.set()

    monkeypatch.setattr("outlast.activities.tools.run.record_late", watched)
    first = Agent("first", model=ScriptedModel(call(slow)), tools=[slow], policy=Policy(allow=["tool:slow"]))
    second = Agent("second", model=ScriptedModel("Hi."))
    runs = await serve(first, second)
    old = await runs.start(first, "Go.", labels={"tenant": "acme"})
    await asyncio.to_thread(began.wait)
    await runs.erase(old.id)
    await (await runs.start(second, "Hi.", id=old.id, labels={"tenant": "globex"})).result()
    go.set()
    await handled.wait()
    assert "ZEBRA" not in repr(await runs.store.entries(old.id))
