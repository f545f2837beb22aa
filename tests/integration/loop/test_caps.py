"""Caps that runs share, and what they have spent."""

import asyncio
from datetime import UTC, datetime

import pytest

from outlast import Agent, Budget, BudgetExhausted, Cap, ModelSettings, Prices, tool
from outlast.checks import Review
from outlast.testing import ScriptedModel
from support import MODEL, call, eventually, kinds, next_request, reaches, say, turns
from support.sizes import sized

ACME = {"tenant": "acme"}
# With this limit, a call to MODEL reserves a little over a cent.
SHORT = ModelSettings(max_output_tokens=1000)


@tool(read_only=True)
async def page(n: int) -> str:
    return f"{n} " * 500


@tool
async def pay() -> None: ...


def billed(model_server):
    return (model_server.billed[0] * 2.5 + model_server.billed[1] * 10) / 1e6


async def result(runs, agent="a", **options):
    return await (await runs.start(agent, "Go.", **{"labels": ACME, **options})).result()


@pytest.mark.parametrize("removal", ["prune", "erase"])
async def test_a_tenants_runs_share_a_cap_that_removing_them_does_not_free(serve, model_server, removal):
    model_server.respond = lambda request: call("page", n=request.turn)
    cap = Cap("tenant", usd=lambda ctx: ctx.context)
    runs = await serve(Agent("a", model=MODEL, tools=[page], caps=[cap]))

    first = await result(runs, context=0.02)

    assert (type(first.outcome), first.stats.stop_cause) == (BudgetExhausted, "shared_budget")
    assert 0.01 < billed(model_server) <= 0.02
    assert (await {"prune": runs.store.prune, "erase": runs.erase}[removal]([first.run_id])).removed
    assert (await runs.spend(labels=ACME)).cost_usd == pytest.approx(billed(model_server))
    model_server.script(say("Done."))
    assert (await result(runs, context=billed(model_server))).stats.stop_cause == "shared_budget"
    assert (await result(runs, context=0.02, labels={"tenant": "other"})).ok
    assert (await result(runs, context=1)).ok


async def test_every_kind_of_call_is_reserved_and_counts_once(serve, model_server):
    def respond(request):
        if request.tools_forbidden or "helper" not in request.tool_names:
            return say("PASS")
        return turns(call("helper", task="Work."), say("Done."))(request)

    model_server.respond, helper = respond, Agent("helper", model=MODEL)
    caps = [Cap("tenant", usd=5), Cap("tenant", usd=2, period="day")]
    runs = await serve(
        Agent("a", model=MODEL, subagents=[helper], checks=[Review("It is right.")], caps=caps)
    )
    first = await result(runs)
    between, before = datetime.now(UTC), model_server.count
    await (await runs.fork(first.run_id, "Again.", turn=2)).result()
    after_fork = model_server.count
    await result(runs, budget=Budget(turns=1), labels={**ACME, "user": "u"})

    roots = await runs.list()
    members = [info for root in roots for info in [root, *await runs.list(root=root.run_id)]]
    claims = [
        each for info in members for each in await runs.store.entries(info.run_id, kinds=["model_call"])
    ]
    assert {claim.purpose for claim in claims} == {"turn", "review", "forced_answer"}
    assert len(members) == 5
    assert all(claim.draw.capped for claim in claims)
    spent = await runs.spend(labels=ACME)
    assert (spent.calls, spent.tokens, spent.complete) == (model_server.count, sum(model_server.billed), True)
    assert spent.cost_usd == pytest.approx(billed(model_server))
    assert (await runs.spend(until=between)).calls == before
    assert (await runs.spend(since=between)).calls == model_server.count - before
    assert (await runs.spend(labels={**ACME, "user": "u"})).calls == model_server.count - after_fork


async def test_a_run_waits_for_a_reservation_and_a_cut_call_keeps_it(serve, client, model_server):
    model_server.script(say("Thinking", hang=True), say("Done."))
    runs = await serve(Agent("a", model=MODEL, settings=SHORT, caps=[Cap("tenant", usd=0.012)]))
    holder = await runs.start("a", "Go.", labels=ACME)
    await eventually(lambda: model_server.count)
    waiter = await runs.start("a", "Go.", labels=ACME)

    async def has_waited():
        pending = (await client.get_workflow_handle(waiter.id).describe()).raw_description.pending_activities
        return any("have reserved" in each.last_failure.message for each in pending)

    await eventually(has_waited)
    await holder.cancel()

    assert (waited := await waiter.result()).ok
    (cut,), (last,) = [await kinds(runs, run, "model_call") for run in (holder, waiter)]
    assert 0.0119 < cut.draw.reserved.usd + last.draw.reserved.usd <= 0.012
    spent = await runs.spend(labels=ACME)
    assert spent.cost_usd == pytest.approx(cut.draw.reserved.usd + waited.stats.cost_usd)
    assert not spent.complete


@pytest.mark.parametrize(
    ("usd", "options", "labels", "sign"),
    [
        (5, {}, {"team": "x"}, 'no label "tenant"'),
        (5, {"prices": None}, ACME, "no known price"),
        (lambda ctx: 1 / 0, {}, ACME, "ZeroDivisionError"),
        (lambda ctx: None, {}, ACME, "should be a number"),
        (lambda ctx: float("nan"), {}, ACME, "finite number"),
    ],
)
async def test_a_cap_that_cannot_be_checked_allows_no_call(serve, usd, options, labels, sign):
    model = ScriptedModel("Done.", **{"prices": Prices(input=1, output=1), **options})
    runs = await serve(Agent("a", model=model, caps=[Cap("tenant", usd=usd)]))
    assert sign in (await result(runs, labels=labels)).outcome.error.message
    assert model.prompts == []


async def test_a_run_stalls_while_its_caps_function_is_broken(serve, model_server):
    plans = {"acme": 5}

    async def usd(ctx):
        return plans["acme"]

    model_server.respond = turns(call("pay"), say("Paid."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay], caps=[Cap("tenant", usd=usd)]))
    request = await next_request(run := await runs.start("a", "Pay.", labels=ACME))
    plans.clear()
    await request.approve()
    await reaches(runs, run, "stalled")
    assert model_server.count == 1
    plans["acme"] = 5
    assert (await run.result()).ok


CAPPED = f"""
from outlast import Agent, Cap, ModelSettings

a = Agent("a", model="{MODEL}", settings=ModelSettings(max_output_tokens=1000), caps=[Cap("tenant", usd=1)])
"""


@pytest.mark.parametrize("database", ["postgres"])
@pytest.mark.long
async def test_many_runs_on_two_workers_stay_under_one_cap(deployment, model_server, tmp_path):
    # Half of the runs' calls leave too little for another.
    count = sized(40, 200)
    cap = count / 200
    model_server.script(say("Done.", usage=(10, 996), delay=0.2))
    (file := tmp_path / "capped.py").write_text(CAPPED.replace("usd=1", f"usd={cap}"))
    workers, runs = await asyncio.gather(deployment.worker(file), deployment.worker(file)), deployment.runs

    results = await asyncio.gather(*(result(runs) for _ in range(count)))

    assert {each.stats.stop_cause for each in results} == {"completed", "shared_budget"}
    assert cap - 0.01 < billed(model_server) <= cap
    assert (await runs.spend(labels=ACME)).cost_usd == pytest.approx(billed(model_server))
    assert all(worker.alive for worker in workers)
