"""What a run cost is the same wherever it is shown, and a changed seal shows however the run ends."""

import asyncio

import pytest

from integration.loop.test_subagents import by_task, delegate, pay, secret, tree
from outlast import Agent, Budget, Policy, ToolContext, tool
from outlast.checks import Check
from outlast.cli.actions.reports import list_runs, show_run
from outlast.presentation import describe_ending, describe_entry, money, standing_of
from outlast.store import HealthQuery, RunFilter
from support import MODEL, call, error, next_request, say, turns


@tool(read_only=True)
async def broken() -> str:
    raise RuntimeError("No.")


async def in_all(runs):
    (health,) = await runs.store.health(HealthQuery(by=()))
    return health


async def test_a_fork_shows_what_is_its_own(serve, model_server, store_url, monkeypatch, capsys):
    model_server.script(call("broken"), say("Early."), call("pay"), say("Forked."), say("Again."))
    verdicts = iter([False])
    runs = await serve(Agent("a", model=MODEL, tools=[broken, pay], checks=[lambda: next(verdicts, True)]))
    source = await runs.start("a", "Pay the invoice.", id="source")
    await next_request(source)

    result = await (fork := await runs.fork(source.id, "Try otherwise.", id="copy")).result()

    health, info, receipt = await in_all(runs), await fork.info(), await runs.store.receipt(fork.id)
    own, copied = result.stats.own, (await source.info()).cost_usd
    assert (own.turns, own.tools_called, result.outcome.turns, info.forked_from) == (1, 0, 4, "source")
    assert own == info.own == receipt.own
    assert own.cost_usd == health.cost_usd == pytest.approx((await runs.spend()).cost_usd - copied)
    assert receipt.cost_usd == result.stats.cost_usd == pytest.approx(copied + own.cost_usd)
    assert (health.tools_called, health.tool_errors, health.guards["failed_checks"]) == (0, 0, 0)
    assert health.waited_seconds == (await runs.store.summary(fork.id)).waited_seconds == 0
    assert (await runs.store.verify(receipt)).ok
    assert [each.id for each in await runs.list(search="otherwise invoice")] == ["copy"]

    monkeypatch.setenv("OUTLAST_STORE", store_url)
    await list_runs(RunFilter(ok=True), limit=5, json=False, wide=False)
    listed = capsys.readouterr().out
    assert ("(fork) Pay" in listed, money(own.cost_usd) in listed) == (True, True)
    await show_run("copy", brief=True, json=False)
    assert "Of that, the fork's own: 1 turn, 0 tool calls" in capsys.readouterr().out

    second = await (await runs.fork(fork.id, "And again.")).result()
    assert (second.stats.own.turns, second.outcome.turns) == (1, 5)
    await source.cancel()
    assert (await source.result()).stats.own is None
    assert (await in_all(runs)).cost_usd == pytest.approx((await runs.spend()).cost_usd)


async def test_a_tree_costs_the_same_everywhere_while_live_and_once_resumed(serve, model_server):
    helper = turns(call("secret"), call("pay"), call("pay"), say("Paid."))
    model_server.respond = by_task(Go=delegate("Help"), Help=helper)
    runs = await serve(tree(secret, pay))
    run = await runs.start("root", "Go", budget=Budget(deadline="1h30m"))

    async def agree():
        (listed,), spent = await runs.list(), await runs.spend()
        assert (listed.own.cost_usd, listed.own.usage.total) == (pytest.approx(spent.cost_usd), spent.tokens)
        assert (await run.info(), (await run.status()).cost_usd) == (listed, listed.own.cost_usd)
        assert (listed.cost_usd, listed.usage) == (listed.own.cost_usd, listed.own.usage)
        return listed.own.cost_usd

    await next_request(run)
    await agree()
    await run.cancel()
    await run.result()
    run = await runs.resume(run.id)
    await next_request(run)
    await agree()
    await (await next_request(run)).approve()
    result = await run.result()

    cost, receipt = await agree(), await runs.store.receipt(run.id)
    assert receipt.cost_usd == result.stats.cost_usd == cost == pytest.approx((await in_all(runs)).cost_usd)
    first, second = await runs.store.entries(run.id, kinds=["join"])
    assert first.added.usage + second.added.usage == second.usage
    assert describe_entry(second).headline.endswith(f"{money(second.added.cost_usd)} since it last stopped")
    assert describe_entry(second.replace(added=None)).headline.endswith(f"{money(second.cost_usd)} in all")
    starts = await runs.store.entries(run.id, kinds=["started"])
    assert [each.budget for each in starts] == [Budget(turns=50, deadline=5400)] * 2

    await next_request(fork := await runs.fork(run.id, turn=0))
    info, status = await fork.info(), await fork.status()
    (helper,) = await runs.list(root=fork.id)
    assert status.cost_usd == info.cost_usd == info.own.cost_usd > helper.cost_usd > 0


async def test_a_changed_sealed_file_shows_for_every_kind_of_ending(serve, model_server, client, tmp_path):
    def folder(ctx):
        (made := tmp_path / ctx.run_id).mkdir()
        (made / "test.txt").write_text("sealed")
        return made

    @tool
    def tamper(ctx: ToolContext) -> None:
        (ctx.workspace / "test.txt").write_text("changed")

    waits = turns(call("tamper"), call("pay"))
    model_server.respond = by_task(
        budget_exhausted=turns(call("tamper"), say("Out of turns.")),
        stuck=turns(call("tamper"), call("secret")),
        failed=turns(call("tamper"), error(400, "No.")),
        cancelled=waits,
        terminated=waits,
    )
    checks, policy = [Check(lambda: True, seal="test.txt")], Policy(allow=["tool:tamper"])
    runs = await serve(
        Agent("a", model=MODEL, tools=[tamper, pay, secret], workspace=folder, checks=checks, policy=policy)
    )

    async def end(how):
        run = await runs.start("a", how, budget=Budget(turns=1 if how == "budget_exhausted" else 20))
        if how in ("cancelled", "terminated"):
            await next_request(run)
            await (run.cancel() if how == "cancelled" else client.get_workflow_handle(run.id).terminate())
        result = await run.result()
        shown = describe_ending(result)
        assert (shown.word, shown.tone, standing_of(result)) == (
            how.replace("_", " "),
            "bad",
            "seal breached",
        )
        assert result.outcome.seal_breach == "Sealed files changed: edited test.txt."
        assert (await runs.store.receipt(run.id)).seal_breach in shown.text

    await asyncio.gather(*map(end, ["budget_exhausted", "stuck", "failed", "cancelled", "terminated"]))
    assert (await in_all(runs)).guards["seal_breach"] == 5
