"""Save the checked-out code as a release: `PYTHONPATH=tests python -m compatibility.save_release NAME`.

Run it once, on the released commit. What a release wrote is never replaced. Some stories fail a model
call on purpose, so the worker logs their tracebacks.
"""

import argparse
import asyncio
import base64
import contextlib
import gzip
import json
import os
import re
import shutil
import socket
import sqlite3
import subprocess
import sys
from pathlib import Path
from unittest import mock

from aiohttp import web
from aiohttp.test_utils import RawTestServer
from temporalio.client import Client
from temporalio.worker import Worker

from compatibility.agents import FOLDER, agents
from compatibility.recording import REASONING_WIRES, Recorder
from compatibility.saved import RELEASES, describe_run
from compatibility.stories import STORIES, Stage, notified
from outlast import OutlastPlugin, Runs, Store, Webhook
from outlast.embedded import DevServer
from support import ModelServer, eventually, wires
from support.postgres import Cluster, programs

QUEUE = "release"


async def play(client, store, model_server):
    """Run the stories, and return what the release makes of them."""
    recorder, stage = Recorder(store), Stage(Runs(client, store=store, task_queue=QUEUE))
    model_server.respond, delivered = stage.respond, []

    def worker(**options):
        plugin = OutlastPlugin(*agents(recorder.model), store=store, rollover_events=60, **options)
        return Worker(client, task_queue=QUEUE, plugins=[plugin], interceptors=[recorder])

    async def receive(request):
        delivered.append(await request.read())
        return web.Response()

    async with RawTestServer(receive) as receiver:
        webhook = Webhook(url=str(receiver.make_url("/")), secret="whsec_c2VjcmV0")
        async with worker(webhook=webhook):
            await notified(stage)
            await eventually(lambda: len(delivered) == 2)
    async with worker():
        for story in STORIES:
            await story(stage)
    assert model_server.invalid == []
    ids = sorted(info.run_id for info in await store.runs(limit=None))
    return {
        "runs": {run_id: await describe_run(store, run_id) for run_id in ids},
        "earlier_receipts": [receipt.model_dump(mode="json") for receipt in stage.receipts],
        "prompts": recorder.prompts,
        "steps": recorder.steps,
    }


async def histories(client, steps):
    """Every execution takes a step, so the steps name them all."""
    executions = dict.fromkeys(
        (step["info"]["workflow_id"], step["info"]["workflow_run_id"]) for step in steps
    )
    found = [await client.get_workflow_handle(id, run_id=run_id).fetch_history() for id, run_id in executions]
    return [
        {"id": each.workflow_id, "history": json.loads(each.to_json(), object_hook=scrub)} for each in found
    ]


def scrub(fields):
    """Identities, sticky queues and stack traces name the machine that made a history."""
    private = {"identity", "stackTrace"} | ({"name"} if "normalName" in fields else set())
    return {key: "worker" if key in private else value for key, value in fields.items()}


async def record(url, model_server, folder):
    server, store = DevServer(folder), Store(url)
    server.start()
    try:
        client = await Client.connect(server.address, identity="worker")
        expected = await play(client, store, model_server)
        files = {"expected.json": expected, "histories.json": await histories(client, expected["steps"])}
        return {name: json.dumps(value).encode() for name, value in files.items()}
    finally:
        store.close()
        server.kill()


async def on_sqlite(model_server):
    files = await record(f"sqlite:///{FOLDER}/store.db", model_server, FOLDER / "temporal-sqlite")
    with contextlib.closing(sqlite3.connect(FOLDER / "store.db")) as connection:
        connection.execute("VACUUM")
    return {**files, "store.db": (FOLDER / "store.db").read_bytes()}


async def on_postgres(model_server, url):
    files = await record(url, model_server, FOLDER / "temporal-postgres")
    dump = subprocess.check_output(
        [programs() / "pg_dump", "--inserts", "--no-owner", "--no-privileges", url]
    )
    # What is left is plain statements that name no schema.
    dump = re.sub(rb"(?m)^(--|SET |SELECT pg_catalog|\\(un)?restrict).*\n", b"", dump)
    return {**files, "store.sql": dump.replace(b" public.outlast_", b" outlast_")}


def refuse_private(name, data):
    """Payloads in histories are base64, and bytes in a dump are hex."""
    payloads = [base64.b64decode(each) for each in re.findall(rb'"data": "([\w+/=]+)"', data)]
    blobs = [bytes.fromhex(each.decode()) for each in re.findall(rb"'\\x([0-9a-f]+)'", data)]
    host = socket.gethostname()
    for private in (Path(__file__).parents[2], f"{Path.home()}/", sys.prefix, f"@{host}", f'"{host}"'):
        if any(str(private).encode() in each for each in (data, *payloads, *blobs)):
            sys.exit(f"{name} names this machine: {private}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the release's version or commit")
    if (target := RELEASES / parser.parse_args().name).exists():
        sys.exit(f"{target} is saved already.")
    with contextlib.ExitStack() as stack:
        FOLDER.mkdir()
        stack.callback(shutil.rmtree, FOLDER)
        cluster, model_server = stack.enter_context(Cluster()), stack.enter_context(ModelServer())
        kept = {k: v for k, v in os.environ.items() if not re.match("OTEL_|OUTLAST_WEBHOOK_", k)}
        ours = {"OUTLAST_HOME": str(FOLDER / "home"), "OUTLAST_HOST": "host-a", **model_server.env}
        stack.enter_context(mock.patch.dict(os.environ, kept | ours, clear=True))
        stack.enter_context(mock.patch.dict(wires.BY_PATH, REASONING_WIRES))
        saved = {
            "sqlite": asyncio.run(on_sqlite(model_server)),
            "postgres": asyncio.run(on_postgres(model_server, cluster.url)),
        }
    files = {target / kind / f"{name}.gz": data for kind in saved for name, data in saved[kind].items()}
    for path, data in files.items():
        refuse_private(path.name, data)
    for path, data in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(gzip.compress(data, mtime=0))
    print(f"Saved {target}.")


if __name__ == "__main__":
    main()
