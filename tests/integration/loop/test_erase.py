"""Erasing leaves nothing of a run, in the store or in Temporal."""

import asyncio
import json

import pytest
from temporalio.worker import Worker

import outlast
from outlast import Agent, InvalidInput, OutlastPlugin, RunNotFound, Webhook
from outlast.embedded import temporal_client
from outlast.testing import ScriptedModel, call
from support import next_request
from support import outlast as command


async def pay(memo: str) -> str:
    return f"Paid {memo}"


def files_with(folder, text):
    """In either case, since the words for searching are kept in lower case."""
    files = (file for file in folder.rglob("*") if file.is_file())
    return [file.name for file in files if text.lower().encode() in file.read_bytes().lower()]


async def test_a_tenants_runs_leave_no_bytes_and_others_stay(outlast_home, model_server):
    payer = Agent("payer", model=ScriptedModel(call(pay, memo="ZEBRA"), "Done."), tools=[pay])
    lead = Agent(
        "lead", model=ScriptedModel(call("payer", task="ZEBRA"), "Done.", "Again."), subagents=[payer]
    )
    plain = Agent("plain", model=ScriptedModel("Hi.", "Again."))
    # The mock refuses these posts, so their workflows stay open.
    webhook = Webhook(url=f"{model_server.url}/hook", secret="key")
    plugin = OutlastPlugin(lead, plain, webhook=webhook, rollover_events=20)
    async with temporal_client() as client, Worker(client, task_queue="outlast", plugins=[plugin]):
        runs = outlast.Runs(client, store=plugin.store)
        ended, live = [
            await runs.start(lead, "ZEBRA " * 20_000, id=f'team"{n}', labels={"tenant": "ZEBRA"})
            for n in "12"
        ]
        await (await next_request(ended)).approve()
        await ended.result()
        await (await runs.resume(ended.id, "ZEBRA again")).result()
        await next_request(live)
        other = await runs.start(plain, "GIRAFFE", labels={"tenant": "other"})
        await other.result()
        fork = await runs.fork(other.id, "More.")
        await fork.result()
        assert {"store.db-wal", "temporal.db-wal"} & set(files_with(outlast_home, "ZEBRA"))

        with pytest.raises(InvalidInput, match="which runs"):
            await runs.erase(labels={})
        assert "--yes" in (await asyncio.to_thread(command, "erase", "--label", "tenant=ZEBRA")).stderr
        done = await asyncio.to_thread(command, "erase", "--label", "tenant=ZEBRA", "--yes", "--json")

        assert json.loads(done.stdout) == {"removed": [live.id, ended.id], "kept": {}, "forks": {}}
        assert files_with(outlast_home, "ZEBRA") == []
        with pytest.raises(RunNotFound):
            await runs.get(ended.id)
        assert (await runs.store.verify(other.id)).ok
        assert (await runs.spend(labels={"tenant": "ZEBRA"})).calls == 7

        await outlast.Runs(client, store=plugin.store, task_queue="unserved").resume(other.id, "Queued.")
        erased = await runs.erase([other.id, "unknown"])
        assert (erased.removed, list(erased.kept), erased.forks) == (
            [other.id],
            ["unknown"],
            {fork.id: other.id},
        )
    plugin.store.close()
