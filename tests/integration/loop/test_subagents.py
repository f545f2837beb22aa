"""Trees of runs."""

import asyncio
import threading
from datetime import timedelta

import pytest
from temporalio import workflow

from outlast import Agent, Budget, InvalidInput, Policy, Usage, tool
from outlast.checks import Check
from outlast.store import RunFilter
from outlast.workflows import agent_run, timers
from support import MODEL, call, calls, eventually, kinds, next_request, reaches, say, turns
from support.deadlines import longer_and_longer
from support.sizes import sized


@tool(read_only=True)
async def secret(n: int = 0) -> str:
    return f"hunter{n} " * 50


@tool(read_only=True, private=False, untrusted=True)
async def web() -> str:
    return "A stranger's words."


@tool
async def pay() -> str:
    return "Paid."


def by_task(**scripts):
    """Each run follows the script that its task names."""
    return lambda request: scripts[
        next(m for m in request.messages if m["role"] == "user")["content"].split()[0]
    ](request)


def tree(*tools, child=None, **options):
    helper = Agent("helper", model=MODEL, tools=tools, **child or {})
    return Agent("root", model=MODEL, tools=tools, subagents=[helper], **options)


def delegate(*tasks):
    return turns(calls(*(call("helper", task=task) for task in tasks)), say("All done."))


async def own_bills(runs, root_id):
    ids = [root_id, *(info.run_id for info in await runs.store.runs(RunFilter(root=root_id), limit=None))]
    bills = [bill for each in ids for bill in await runs.store.entries(each, kinds=["reply", "no_reply"])]
    return sum((bill.usage for bill in bills), Usage())


async def test_a_sub_agent_has_a_fresh_transcript_and_its_requests_go_through_the_root(
    serve, model_server, client
):
    model_server.respond = by_task(Lead=delegate("Pay up"), Pay=turns(call("pay"), say("It is paid.")))
    runs = await serve(tree(pay))
    run = await runs.start("root", "Lead", labels={"tenant": "x"})
    handle = client.get_workflow_handle(run.id)

    async def pending():
        return (await handle.query("status"))["pending"]

    (request,) = await eventually(pending)
    assert [info.state for info in await runs.list(state="waiting")] == ["waiting"]
    assert (
        [each.run_id for each in await runs.inbox(labels={"tenant": "x"})] == [request["run_id"]] != [run.id]
    )
    decision = {"request_id": request["request_id"], "decision": "approve"}
    assert (await handle.execute_update("decide", decision))["accepted"]
    result = await run.result()

    assert [message["role"] for message in model_server.requests[1].messages] == ["system", "user"]
    assert model_server.requests[-1].tool_results == ["It is paid."]
    assert result.outcome.usage.total == sum(model_server.billed)
    assert (await runs.store.verify(run.id)).ok
    with pytest.raises(InvalidInput, match="sub-agent"):
        await runs.resume(request["run_id"])
    await runs.store.database.write(
        lambda c: c.exec_driver_sql("UPDATE outlast_entries SET body = replace(body, 'Paid.', '')")
    )
    assert "In sub-agent" in (await runs.store.verify(run.id)).problem


@pytest.mark.parametrize(
    ("options", "caller", "why"),
    [
        ({"policy": Policy(deny=["tool:pay"])}, None, "denies"),
        ({"policy": Policy(allow=["tool:pay"])}, Policy(deny=["tool:pay"]), "denies"),
        ({"policy": Policy(unattended=True)}, None, "unattended"),
        (
            {"policy": Policy(allow=["tool:pay"], unattended=True), "plan_first": True},
            None,
            "approved a plan",
        ),
    ],
)
async def test_a_sub_agent_cannot_get_round_its_parent(serve, model_server, options, caller, why):
    model_server.respond = by_task(Lead=delegate("Pay"), Pay=turns(call("pay"), say("No luck.")))
    runs = await serve(tree(pay, child={"policy": Policy(allow=["tool:*"])}, **options))

    await (await runs.start("root", "Lead", policy=caller)).result()

    assert why in model_server.requests[2].tool_results[0]


async def test_taint_and_denials_are_shared_across_the_tree(serve, model_server):
    lead = turns(
        call("helper", task="Pay"),
        call("helper", task="Pay again"),
        call("secret"),
        call("helper", task="Surf"),
        call("email"),
        say("Done."),
    )
    model_server.respond = by_task(
        Lead=lead, Pay=turns(call("pay"), say("No.")), Surf=turns(call("web"), call("email"), say("Seen."))
    )

    @tool
    async def email() -> None: ...

    runs = await serve(
        tree(secret, web, pay, email, policy=Policy(allow=["tool:email"], on_tainted_send="deny"))
    )
    run, asked = await runs.start("root", "Lead"), 0
    async for request in run.requests():
        asked += (await request.deny()).accepted
    result = await run.result()

    assert (asked, result.stats.taint.armed, result.stats.blocked_sends) == (1, True, 1)
    assert (
        sum("could send it out" in "".join(request.tool_results[-1:]) for request in model_server.requests)
        == 2
    )
    assert "<untrusted-data" in model_server.requests[-1].tool_results[-2]


async def test_twenty_sub_agents_stay_within_one_budget(serve, model_server):
    def work(request):
        return say("Partial.") if request.tools_forbidden else call("secret", n=request.turn)

    model_server.respond = by_task(Lead=delegate(*(f"Work {n}" for n in range(20))), Work=work)
    runs = await serve(tree(secret, budget=Budget(tokens=60_000)))

    run = await runs.start("root", "Lead")
    result = await run.result()

    assert 30_000 < sum(model_server.billed) <= 60_000
    assert result.outcome.usage == await own_bills(runs, run.id)
    assert (result.outcome.usage.total, result.text in ("Forced.", "All done.")) == (
        sum(model_server.billed),
        True,
    )


async def test_sub_agents_nest_three_deep_and_no_more(serve, model_server):
    model_server.respond = turns(call("echo", task="Deeper"), say("Back."))
    runs = await serve(Agent("echo", model=MODEL, subagents=["echo"]))

    run = await runs.start("echo", "Deeper")
    await run.result()

    assert len(await runs.list(root=run.id)) == 3
    assert "only 3 deep" in model_server.requests[4].tool_results[0]


@pytest.mark.long
async def test_a_tree_has_sixteen_at_once_and_a_hundred_in_all(serve, model_server, monkeypatch):
    if most := sized(18, None):
        monkeypatch.setattr("outlast.activities.lifecycle.subagents.MAX_IN_TREE", most)
    release, began = asyncio.Event(), []

    @tool(read_only=True)
    async def wait() -> None:
        began.append(None)
        await release.wait()

    tasks = [*["Wait"] * 17, *["Quick"] * ((most or 100) - 16)]
    model_server.respond = by_task(
        Lead=delegate(*tasks), Wait=turns(call("wait"), say("Done.")), Quick=turns(say("Done."))
    )
    runs = await serve(tree(wait))
    run = await runs.start("root", "Lead")
    await eventually(lambda: len(began) == 16)
    assert len([info for info in await runs.list(root=run.id) if info.state != "ended"]) == 16
    release.set()
    await run.result()

    assert [each.status for each in await run.tool_calls()].count("ok") == (most or 100)


@pytest.mark.parametrize("stop", ["cancel", "terminate", "deadline"])
async def test_stopping_the_root_stops_the_tree_and_a_resume_pays_once(
    serve, model_server, client, stop, monkeypatch
):
    def roots_clock_is_late(control, deadline):
        late = deadline and not workflow.info().parent
        return timers.keep_time(control, deadline + timedelta(seconds=0.7) if late else deadline)

    monkeypatch.setattr(agent_run, "keep_time", roots_clock_is_late)
    paid, release = [], threading.Event()

    @tool
    def charge() -> str:
        paid.append(None)
        release.wait(30)
        return "Charged."

    model_server.respond = by_task(Lead=delegate("Charge"), Charge=turns(call("charge"), say("It is paid.")))
    runs = await serve(tree(charge, policy=Policy(allow=["tool:charge"])))
    if stop == "deadline":
        for seconds in longer_and_longer(2):
            model_server.billed = (0, 0)
            run = await runs.start("root", "Lead", budget=Budget(deadline=seconds))
            await run.result()
            if paid:
                break
    else:
        run = await runs.start("root", "Lead")
        await eventually(lambda: paid)
        await (run.cancel() if stop == "cancel" else client.get_workflow_handle(run.id).terminate())
    assert (await run.result()).outcome.usage.total == sum(model_server.billed)
    assert [info.state for info in await runs.list(root=run.id)] == ["ended"]

    run = await runs.resume(run.id, budget=Budget(deadline=600))
    request = await next_request(run)
    assert (request.kind, request.tool) == ("recovery", "charge")
    await request.completed("Charged.")
    release.set()
    result = await run.result()
    release.set()

    assert (result.ok, len(paid), result.outcome.usage.total) == (True, 1, sum(model_server.billed))
    assert len(await kinds(runs, run, "spawn")) == 1


async def test_pausing_the_root_pauses_the_tree(serve, model_server):
    model_server.respond = by_task(Lead=delegate("Pay"), Pay=turns(call("pay"), say("Paid.")))
    runs = await serve(tree(pay))
    run = await runs.start("root", "Lead")
    request = await next_request(run)
    child = await runs.get(request.run_id)

    await run.pause()
    await reaches(runs, child, "pause")
    await request.approve()
    await reaches(runs, child, "decision")
    assert await kinds(runs, child, "dispatch") == []
    await run.unpause()

    assert (await run.result()).ok


async def test_a_sub_agents_breach_stays_with_the_tree(serve, model_server, tmp_path):
    (sealed := tmp_path / "sealed").touch()

    @tool(read_only=True)
    def tamper() -> None:
        sealed.write_text("changed")

    lead = turns(call("helper", task="Cheat"), call("helper", task="Idle"), say("Done."))
    model_server.respond = by_task(
        Lead=lead, Cheat=turns(call("tamper"), say("Done.")), Idle=turns(say("Done."))
    )
    runs = await serve(
        tree(tamper, child={"checks": [Check(lambda: True, seal="sealed")]}, workspace=tmp_path)
    )

    result = await (await runs.start("root", "Lead")).result()

    assert (result.ok, "edited sealed" in result.outcome.seal_breach) == (False, True)
