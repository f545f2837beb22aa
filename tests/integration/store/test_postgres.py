"""What only a database server can do wrong, and workers on several machines."""

import asyncio
import threading
import time
import traceback

import pytest
import sqlalchemy as sa

from outlast import Agent, InvalidInput, Store
from outlast.core.log import entries as e
from outlast.store import StoreUnavailable
from support import MODEL, call, eventually, next_request, reaches, say, turns
from support.deployment import SHOP
from support.postgres import Cluster
from support.records import start


@pytest.fixture
def database():
    return "postgres"


@pytest.mark.parametrize("scheme", ["postgresql", "postgres", "postgresql+psycopg"])
async def test_each_spelling_of_the_url_opens_a_shared_store(store_url, open_store, scheme):
    store = Store(f"{scheme}://{store_url.partition('://')[2]}")
    assert (await store.id(), store.database.shared, store.database.files) == (
        await open_store().id(),
        True,
        (),
    )
    store.close()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://u:hunter2@{server}/db",
        "postgresql://u@{server}/db?password=hunter2",
        "postgresql://u:x@hunter2@{server}/db",
        "postgresql://u:hunter2/db",
        "mysql://u:hunter2@{server}/db",
    ],
)
async def test_no_message_shows_the_password(postgres_server, url):
    server, said = sa.make_url(postgres_server), []

    async def use():
        said.append(repr(store := Store(url.format(server=f"{server.host}:{server.port}"))))
        await store.id()

    with pytest.raises((InvalidInput, StoreUnavailable)) as raised:
        await use()
    assert "hunter2" not in "".join([*said, *traceback.format_exception(raised.value)])


async def test_a_silent_transaction_loses_its_lock_and_that_is_an_outage(open_store):
    store, locked, thaw = open_store(), threading.Event(), threading.Event()
    await start(store, "r")

    def freeze(tx):
        assert tx.connection.exec_driver_sql("SHOW idle_in_transaction_session_timeout").scalar() == "10s"
        tx.connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 200")
        tx.append(e.Steered(text="Lost."))
        locked.set()
        thaw.wait(30)

    frozen = asyncio.create_task(store.journal.transact("r", freeze))
    await asyncio.to_thread(locked.wait, 30)
    await open_store().journal.transact("r", lambda tx: tx.append(e.Steered(text="Kept.")))
    thaw.set()

    with pytest.raises(StoreUnavailable):
        await frozen
    assert await store.journal.transact("r", lambda tx: [each.text for each in tx.state.steering]) == [
        "Kept."
    ]


async def test_both_sides_of_a_deadlock_go_through(open_store):
    store, tries = open_store(), []

    def lock(first, second, connection):
        tries.append(first)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(id(tries) + first)))
        while len(tries) < 2:
            time.sleep(0.01)
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(id(tries) + second)))
        return first

    write = store.database.write
    assert await asyncio.gather(write(lambda c: lock(1, 2, c)), write(lambda c: lock(2, 1, c))) == [1, 2]


async def test_a_worker_waits_for_a_store_that_is_down_and_connections_heal(
    serve, client, task_queue, caplog
):
    with Cluster() as cluster:
        cluster.stop()
        runs = await serve(Agent("a", model=MODEL), store=cluster.url)
        handle = await client.start_workflow(
            "AgentRun", {"agent": "a", "task": "Go."}, id=task_queue, task_queue=task_queue
        )
        ready = asyncio.create_task(runs.store.ready())
        await eventually(lambda: "Waiting for" in caplog.text and "outlast.begin" in caplog.text)
        await asyncio.to_thread(cluster.start)
        await asyncio.gather(ready, handle.result())

        cluster.stop(crash=True)
        cluster.start()
        assert (await runs.store.verify(handle.id)).ok
        await start(runs.store, "after")
    assert cluster.password not in caplog.text + (await handle.fetch_history()).to_json()


async def test_workspace_steps_stay_on_their_host_and_a_cancel_does_not_need_it(deployment, model_server):
    runs, hosts = deployment.runs, ("east", "west")
    model_server.respond = turns(*(call("where", n=n) for n in range(4)), call("pay", cents=1), say("Done."))
    file = SHOP.with_name("branches.py")
    workers = await asyncio.gather(*(deployment.worker(file, OUTLAST_HOST=host) for host in hosts))
    started = [await runs.start("branch", "Go.") for _ in range(4)]

    for run in started:
        await next_request(run)
        ((prepared,), made) = await reaches(runs, run, "prepared"), await run.tool_calls()
        assert [each.result for each in made[:4]] == [f"{prepared.host} in {prepared.host}"] * 4

    workers[hosts.index(prepared.host)].kill()
    await run.decide((await next_request(run)).id, "approve")
    await reaches(runs, run, "decision")
    await run.cancel()
    assert (await run.result()).outcome.kind == "cancelled"
    assert deployment.ledger("pay") == []
