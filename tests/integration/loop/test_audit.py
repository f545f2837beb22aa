"""The record agrees with the bill and the result, and shows when it is changed."""

import json

import pytest
import sqlalchemy as sa

from outlast import Agent, Budget, InvalidInput, Usage, tool
from outlast.store import HealthQuery, read_receipt
from support import MODEL, call, error, next_request, say, turns


@tool
async def pay(cents: int) -> str:
    return "Paid."


@tool(read_only=True)
async def look(at: int) -> float:
    return 1 / at


ENDINGS = {
    "done": turns(call("look", at=0), say("Done.")),
    "budget_exhausted": lambda request: (
        say("Forced.") if request.tools_forbidden else call("look", at=request.turn)
    ),
    "stuck": turns(call("look", at=1)),
    "cancelled": turns(call("look", at=1), say("Half", hang=True)),
    "failed": turns(call("look", at=1), error(400, "Bad")),
}


async def end(runs, model_server, kind, agent="a", **options):
    model_server.respond = ENDINGS[kind]
    run = await runs.start(agent, "Go.", **options)
    if kind == "cancelled":
        async for event in run.events():
            if event.kind == "text":
                await run.cancel()
    return run, await run.result()


@pytest.mark.parametrize("kind", ENDINGS)
async def test_every_ending_agrees_with_the_bill_the_summary_and_the_entries(serve, model_server, kind):
    runs = await serve(Agent("a", model=MODEL, tools=[look], budget=Budget(turns=8)))

    run, result = await end(runs, model_server, kind)

    usage, summary, entries = result.outcome.usage, await run.summary(), await runs.store.entries(run.id)
    bills = [entry for entry in entries if entry.kind in ("reply", "no_reply")]
    assert (result.outcome.kind, result.stats.usage_complete) == (kind, kind != "cancelled")
    if result.stats.usage_complete:
        assert (usage.input_tokens, usage.output_tokens) == model_server.billed
    assert 0 < usage.total <= sum(model_server.billed)
    assert usage == summary.usage == sum((entry.usage for entry in bills), Usage())
    assert result.stats.cost_usd == summary.cost_usd == sum(entry.cost_usd for entry in bills)
    assert result.outcome.tools_called == sum(entry.kind == "dispatch" for entry in entries)
    assert (entries[-1].result, entries[-1].summary) == (result, summary)
    assert (await runs.store.verify(run.id)).ok


@pytest.fixture
async def paid(serve, model_server):
    model_server.respond = turns(call("pay", cents=5), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay], checks=[lambda: True]))
    run = await runs.start("a", "Pay.")
    await (await next_request(run)).approve(by="ada")
    await run.result()
    return runs, run


@pytest.mark.parametrize(
    ("statements", "where"),
    [
        (["UPDATE outlast_entries SET body = replace(body, 'ada', 'bob')"], "Entry 7 was changed"),
        (["UPDATE outlast_entries SET kind = 'heard' WHERE seq = 7"], "Entry 7 was changed"),
        (["DELETE FROM outlast_entries WHERE seq = 4"], "Entry 4 is missing"),
        (["DELETE FROM outlast_entries WHERE seq > 9"], "Entries 10 to 13 were cut off"),
        (["DELETE FROM outlast_entries"], "Entries 1 to 13 were cut off"),
        (["UPDATE outlast_runs SET cost_usd = 0"], "cost_usd"),
        (
            [
                "DELETE FROM outlast_entries WHERE seq > 9",
                "UPDATE outlast_runs SET seq = 9, head = (SELECT hash FROM outlast_entries WHERE seq = 9)",
            ],
            "9 entries",
        ),
    ],
)
async def test_a_changed_record_fails_verification_and_says_where(paid, statements, where):
    runs, run = paid
    receipt = await run.receipt()
    await runs.store.database.write(lambda c: [c.execute(sa.text(each)) for each in statements])

    for found in (await runs.store.verify(run.id), await runs.store.verify(receipt)):
        assert (found.ok, where in found.problem) == (False, True), found


async def test_a_receipt_verifies_later_and_an_edited_one_does_not(paid):
    runs, run = paid
    saved = (await run.receipt()).model_dump(mode="json")
    assert (saved["task"], saved["verdict"]["passed"], saved["approvals"][0]["by"]) == ("Pay.", True, "ada")
    assert (await runs.store.verify(read_receipt(json.dumps(saved, indent=2)))).ok

    for field, value in {
        "cost_usd": 0,
        "task": "Other.",
        "approvals": [],
        "head": "0",
        "seq": 3,
        "verdict": None,
    }.items():
        found = await runs.store.verify(read_receipt(json.dumps({**saved, field: value})))
        assert (found.ok, field in found.problem) == (False, True)
    with pytest.raises(InvalidInput, match="note"):
        read_receipt(json.dumps({**saved, "note": "Approved by the board."}))


async def test_health_counts_by_agent_and_leaves_unknowns_unknown(serve, model_server):
    checked = Agent("a", model=MODEL, tools=[look], checks=[lambda: True])
    runs = await serve(checked, Agent("b", model="openai-chat:homemade", tools=[look]))
    for kind, agent in [("done", "a"), ("stuck", "a"), ("failed", "b")]:
        await end(runs, model_server, kind, agent, labels={"kind": kind})

    a, b = await runs.store.health()

    assert (a.runs, a.outcomes["stuck"], a.verified_share, a.ended_on_failed_call_rate) == (2, 1, 1, 1)
    assert (a.tool_error_rate, a.guards["repeat"], a.unpriced, a.cost_usd > 0) == (1 / 7, 2, 0, True)
    assert (b.verified_share, b.ended_on_failed_call_rate, b.cost_usd, b.unpriced) == (None, None, None, 1)
    (week,) = await runs.store.health(HealthQuery(by=(), period="week", labels={"kind": "stuck"}))
    assert (week.runs, week.period.weekday(), week.period.hour) == (1, 0, 0)
    assert await runs.store.health(HealthQuery(by=(), agent="nobody")) == []
