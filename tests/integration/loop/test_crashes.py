"""Real kills of real processes."""

import asyncio

import pytest
from temporalio.client import Client

from outlast import Runs
from outlast.embedded import DevServer
from support import call, eventually, next_request, say, turns
from support.deployment import Deployment
from support.sizes import long_only

SHOPPING = turns(call("look", order=1), call("pay", cents=500), say("Done."))


async def test_a_waiting_run_survives_its_worker_and_its_server(model_server, store_url, tmp_path):
    model_server.respond = SHOPPING
    server = DevServer(tmp_path / "temporal")
    server.start()
    try:
        shop = Deployment(
            Runs(await Client.connect(server.address), store=store_url), server.address, tmp_path
        )
        worker = await shop.worker()
        run = await shop.runs.start("clerk", "Pay order 1.")
        request, handle = await next_request(run), shop.runs.client.get_workflow_handle(run.id)

        async def waiting():
            return (await handle.query("status"))["state"] == "waiting"

        await eventually(waiting)
        worker.kill()
        server.kill()
        await asyncio.to_thread(server.start)
        await shop.worker()
        await request.approve(by="ada")

        assert (await run.result()).ok
    finally:
        server.kill()
    assert (model_server.count, len(shop.ledger("look")), len(shop.ledger("pay"))) == (3, 1, 1)


async def test_a_kill_repeats_a_read_but_asks_about_a_payment_and_a_lost_stream_is_flagged(
    deployment, model_server
):
    def respond(request):
        task = request.task
        if task == "Talk.":
            return say("Half", hang=True) if not deployment.killed else say("Whole.")
        return turns(call("look", order=1) if task == "Look." else call("pay", cents=500), say("Done."))(
            request
        )

    model_server.respond, deployment.killed = respond, False
    runs, worker = deployment.runs, await deployment.worker()
    deployment.hold()
    look, talk, *payments = [await runs.start("cashier", task) for task in ("Look.", "Talk.", "1", "2", "3")]
    await eventually(
        lambda: len(deployment.ledger("pay")) == 3 and deployment.ledger("look") and model_server.count == 5
    )

    worker.kill()
    deployment.killed = True
    deployment.release()
    await deployment.worker()

    completed, retried, aborted = [await next_request(run) for run in payments]
    assert (completed.kind, completed.arguments, len(deployment.ledger("pay"))) == (
        "recovery",
        {"cents": 500},
        3,
    )
    assert not (await completed.approve()).accepted
    for ack in (
        await completed.completed("Paid, says the bank."),
        await retried.retry(),
        await aborted.abort(),
    ):
        assert ack.accepted
    results = [await run.result() for run in (look, talk, *payments)]

    assert [result.ok for result in results] == [True] * 5
    assert [result.stats.usage_complete for result in results] == [True, False, True, True, True]
    made = [(await run.tool_calls())[0] for run in payments]
    assert [each.status for each in made] == ["ok", "ok", "interrupted"]
    assert made[0].result == "Paid, says the bank."
    assert (len(deployment.ledger("pay")), len(set(deployment.ledger("pay")))) == (4, 3)
    assert (len(deployment.ledger("look")), len(set(deployment.ledger("look")))) == (2, 1)


@pytest.mark.timeout(240)
@long_only
async def test_a_frozen_worker_pays_once_and_its_late_result_needs_no_person(deployment, model_server):
    model_server.respond = turns(call("pay", cents=500), say("Done."))
    frozen = await deployment.worker()
    deployment.hold()
    run = await deployment.runs.start("cashier", "Pay.")
    await eventually(lambda: deployment.ledger("pay"))

    frozen.freeze()
    await deployment.worker()
    await next_request(run, timeout=200)
    deployment.release()
    frozen.thaw()

    assert (await run.result()).ok
    assert (len(deployment.ledger("pay")), model_server.requests[-1].tool_results) == (1, ["Paid 500."])
