"""Workers that are told to stop, and workers whose event loop is blocked."""

import asyncio
import os
import time
from datetime import timedelta

import pytest
from temporalio.worker import Worker

from outlast import Agent, OutlastPlugin, Policy, Runs, tool
from outlast.activities.runtime import heartbeats
from support import MODEL, call, eventually, kinds, next_request, say, turns
from support.deployment import SHOP

SLOW_SHOP = SHOP.with_name("slow_shop.py")
# Temporal gives up on an attempt after 12 s without a heartbeat.
BLOCK_SECONDS = float(os.environ.get("OUTLAST_TEST_BLOCK_SECONDS", "14"))


@pytest.fixture(autouse=True)
def _the_task_names_the_tool(model_server):
    def respond(request):
        arguments = {"seconds": BLOCK_SECONDS} if request.task == "block" else {}
        return turns(call(request.task, **arguments), say("Done."))(request)

    model_server.respond = respond


async def begin(deployment, name):
    run = await deployment.runs.start("a", name)
    await eventually(lambda: deployment.ledger(name))
    return run


async def test_a_stopping_worker_hands_over_a_read_finishes_a_payment_and_names_what_a_second_signal_cuts(
    deployment,
):
    old = await deployment.worker(SLOW_SHOP, SAFE_STEP_SECONDS=0.1)
    look, ship, pay = [await begin(deployment, name) for name in ("look", "ship", "pay")]

    old.process.terminate()
    await eventually(lambda: f'for tool "ship" in run "{ship.id}" before stopping' in old.output)
    await deployment.worker(SLOW_SHOP)
    await eventually(lambda: len(deployment.ledger("look")) == 2)
    for name in ("look", "pay"):
        (deployment.folder / name).touch()
    assert [(await run.result()).ok for run in (look, pay)] == [True, True]
    assert (old.alive, len(deployment.ledger("pay")), await kinds(deployment.runs, pay, "request")) == (
        True,
        1,
        [],
    )

    await asyncio.to_thread(old.terminate)
    assert f'cut off tool "ship" in run "{ship.id}"' in old.output
    assert (old.output.count("cut off"), 'tool "look"' in old.output) == (1, False)


async def test_a_call_that_outlasts_the_drain_is_named_and_goes_to_a_person(deployment, serve):
    worker = await deployment.worker(SLOW_SHOP, "--drain", "0.2s")
    run = await begin(deployment, "ship")

    assert await asyncio.to_thread(worker.terminate) == 0
    assert f'cut off tool "ship" in run "{run.id}"' in worker.output
    await serve(Agent("a", model=MODEL))
    assert (await next_request(run)).kind == "recovery"


async def test_a_users_own_worker_waits_for_the_payment_of_a_cancelled_run(
    client, task_queue, store_url, caplog
):
    began = asyncio.Event()

    async def pay() -> str:
        began.set()
        await eventually(lambda: worker.is_shutdown)
        await asyncio.sleep(0.2)
        return "Paid."

    plugin = OutlastPlugin(
        Agent("a", model=MODEL, tools=[pay], policy=Policy(allow=["tool:pay"])), store=store_url
    )
    runs = Runs(client, store=plugin.store, task_queue=task_queue)
    async with Worker(client, task_queue=task_queue, plugins=[plugin]) as worker:
        run = await runs.start("a", "pay")
        await began.wait()
        await run.cancel()
        await run.result()

    assert [each.text for each in await kinds(runs, run, "late_result")] == ["Paid."]
    assert ('for tool "pay"' in caplog.text, "cut off" in caplog.text) == (True, False)
    plugin.store.close()


async def test_a_tool_that_blocks_the_loop_runs_once_is_named_and_harms_no_payment(deployment):
    blocked = await deployment.worker(SLOW_SHOP, PAY_SECONDS=10)
    pay, block = await begin(deployment, "pay"), await begin(deployment, "block")
    await deployment.worker(SLOW_SHOP)

    assert [(await run.result()).ok for run in (pay, block)] == [True, True]
    for run in (pay, block):
        entries = await deployment.runs.store.entries(run.id, kinds=["dispatch", "request", "late_result"])
        assert [each.kind for each in entries] == ["dispatch"]
    assert blocked.output.count(f'blocked by tool "block" in run "{block.id}", at {SLOW_SHOP}:') == 1


async def test_a_tool_is_charged_for_its_own_blocking_and_heartbeats_stop_past_its_timeout(
    serve, monkeypatch, caplog
):
    monkeypatch.setattr(heartbeats, "_PATIENCE", timedelta(0))
    monkeypatch.setattr(heartbeats, "_PING_SECONDS", 0.05)
    monkeypatch.setattr(heartbeats, "_WARN_SECONDS", 0.2)

    async def spin():
        while "gives up its runs" not in caplog.text or 'blocked by tool "stuck"' not in caplog.text:
            time.sleep(0.02)
        await asyncio.Event().wait()

    @tool(read_only=True, timeout=0.5)
    async def stuck() -> str:
        await asyncio.gather(spin())
        return "Done."

    run = await (await serve(Agent("a", model=MODEL, tools=[stuck]))).start("a", "stuck")

    assert (await run.result()).ok
    assert [each.result for each in await run.tool_calls()] == ["The call timed out after 0.5 s."]
