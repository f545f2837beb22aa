"""Going on: resume, fork and send."""

import asyncio
import threading

import pytest

from outlast import Agent, Budget, InvalidInput, Policy, RunLive, ToolContext, tool
from outlast.base.errors import InDoubt
from outlast.checks import Check
from support import MODEL, call, calls, eventually, kinds, next_request, say, turns


@tool(read_only=True, untrusted=True)
async def look(at: int = 0) -> str:
    return f"Saw {at}."


@tool(sends=False)
async def pay(cents: int) -> str:
    return "Paid."


@tool
async def email() -> str:
    return "Sent."


def said(request):
    return [message["content"] for message in request.messages if message["role"] == "user"]


async def test_a_resume_is_a_conversation_with_a_fresh_budget_and_its_own_ending(serve, model_server, client):
    model_server.respond = lambda request: (
        say("Forced.") if request.tools_forbidden else call("look", at=request.turn)
    )
    runs = await serve(Agent("a", model=MODEL, tools=[look]))
    run = await runs.start("a", "Go.", budget=Budget(turns=2))
    first = await run.result()

    second = await (await runs.resume(run.id)).result()
    model_server.script(say("Bye."))
    third = await client.execute_workflow(
        "AgentRun", {"resume": True, "task": "Stop."}, id=run.id, task_queue=runs.task_queue
    )

    assert [first.outcome.turns, second.outcome.turns, third["outcome"]["turns"]] == [2, 4, 5]
    assert "Stop." in said(model_server.requests[-1])[-2]
    assert [ended.summary.outcome for ended in await kinds(runs, run, "ended")] == [
        "budget_exhausted"
    ] * 2 + ["done"]
    assert (await run.summary()).tokens == sum(model_server.billed)
    assert (await runs.store.verify(run.id)).ok


async def test_what_cannot_be_resumed_says_why_and_changes_nothing(serve, model_server, client):
    model_server.respond = turns(call("pay", cents=1), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]), Agent("b", model=MODEL))
    run = await runs.start("a", "Pay.", context={"tenant": "x"})
    request = await next_request(run)
    with pytest.raises(RunLive):
        await runs.resume(run.id)
    await request.approve()
    ended = await run.result()

    with pytest.raises(InvalidInput, match='belongs to agent "a"'):
        await runs.send("b", "Hi.", id=run.id)
    with pytest.raises(InvalidInput, match="2 turns"):
        await runs.fork(run.id, turn=3)
    assert await runs.store.result(run.id) == ended


@pytest.mark.parametrize("stop", ["cancel", "terminate", "timeout"])
async def test_a_payment_that_was_cut_off_is_asked_about_until_its_result_comes(
    serve, model_server, client, stop
):
    keys, release = [], threading.Event()

    @tool(sends=False, timeout=0.5 if stop == "timeout" else 60)
    async def charge(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.to_thread(release.wait, 30)
        return "Charged."

    model_server.respond = turns(calls(call("charge"), call("look")), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[charge, look], policy=Policy(allow=["tool:*"])))
    run = await runs.start("a", "Charge.")
    handle = client.get_workflow_handle(run.id)
    await eventually(lambda: keys)
    if stop != "timeout":
        await (run.cancel() if stop == "cancel" else handle.terminate())
        assert not (await run.result()).ok
        run = await runs.resume(run.id, "Go on.")

    assert (await next_request(run)).kind == "recovery"
    release.set()

    assert ((await run.result()).ok, len(keys)) == (True, 1)
    assert model_server.requests[-1].tool_results[0] == "Charged."


@pytest.mark.parametrize("how", ["resume", "fork"])
async def test_going_on_clears_no_breach_taint_or_narrowing(serve, model_server, tmp_path, how):
    (sealed := tmp_path / "sealed").write_text("kept")

    @tool(sends=False)
    def tamper() -> None:
        sealed.write_text("changed")

    model_server.script(
        say("Hello."), calls(call("look"), call("pay", cents=5), call("tamper")), say("Done.")
    )
    policy, check = Policy(allow=["tool:tamper", "tool:email"]), Check(lambda: True, seal="sealed")
    tools = [look, pay, email, tamper]
    runs = await serve(
        Agent("a", model=MODEL, tools=tools, policy=policy, checks=[check], workspace=tmp_path)
    )
    run = await runs.start("a", "Go.")
    assert (await run.result()).ok
    run = await runs.resume(run.id, "More.", policy=Policy(on_tainted_send="deny"))
    await (await next_request(run)).deny()
    assert (await run.result()).outcome.seal_breach
    sealed.write_text("kept")

    model_server.script(calls(call("pay", cents=5), call("email")), say("Done."))
    again = await (runs.resume(run.id, "Again.") if how == "resume" else runs.fork(run.id, "Again.", turn=1))
    await (await next_request(again)).deny()
    result = await again.result()

    assert [each.status for each in await again.tool_calls()][-2:] == ["denied", "denied"]
    assert (result.stats.taint.armed, result.stats.blocked_sends, result.ok) == (True, 1, False)
    assert "edited sealed" in result.outcome.seal_breach


async def test_a_fork_goes_on_from_an_earlier_turn_and_leaves_its_source_alone(serve, model_server):
    model_server.respond = turns(call("look", at=1), call("look", at=2), call("pay", cents=1), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[look, pay]))
    source = await runs.start("a", "Go.", labels={"tenant": "x"})
    request = await next_request(source)
    model_server.script(say("Forked."))

    for turn, results in [(0, 0), (1, 1), (None, 3)]:
        fork = await runs.fork(source.id, "Try another way.", turn=turn)
        result = await fork.result()
        assert (result.run_id, result.text, result.outcome.turns) == (fork.id, "Forked.", results + 1)
        assert len(model_server.requests[-1].tool_results) == results
        assert ((await runs.store.verify(fork.id)).ok, (await fork.info()).labels) == (True, {"tenant": "x"})

    assert [each.id for each in await runs.inbox()] == [request.id]
    await source.cancel()
    await source.result()
    (health,) = await runs.store.health()
    assert health.cost_usd == pytest.approx(
        (2.5 * model_server.billed[0] + 10 * model_server.billed[1]) / 1e6
    )


async def test_send_starts_steers_and_resumes_and_takes_each_message_once(serve, model_server):
    model_server.respond = turns(call("pay", cents=1), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay]))
    chat = runs.task_queue

    run = await runs.send("a", "One.", id=chat, message_id="1")
    request = await next_request(run)
    for text, message_id in [("One.", "1"), ("Two.", "2"), ("Two.", "2")]:
        await runs.send("a", text, id=chat, message_id=message_id)
    await request.approve()
    first = await run.result()
    assert await (await runs.send("a", "Two.", id=chat, message_id="2")).result() == first
    await (await runs.send("a", "Three.", id=chat, message_id="3")).result()

    heard = [text for text in said(model_server.requests[-1]) if not text.startswith("[Notice")]
    assert (heard, model_server.count) == (["One.", "Two.", "Three."], 4)


async def test_no_message_is_lost_when_it_races_the_ending(serve, model_server):
    runs = await serve(Agent("a", model=MODEL))
    for n in range(25):
        run = await runs.send("a", f"<{n}>", id=runs.task_queue)
        await asyncio.sleep(n % 8 / 100)
    await run.result()

    assert sorted("".join(said(model_server.requests[-1])).replace("<", "").split(">")[:-1], key=int) == [
        str(n) for n in range(25)
    ]


async def test_a_message_after_a_cancel_is_answered_under_its_own_policy(serve, model_server):
    model_server.script(say("Half", hang=True), call("pay", cents=1), say("I may not."))
    runs = await serve(Agent("a", model=MODEL, tools=[pay], policy=Policy(allow=["tool:pay"])))
    run = await runs.start("a", "Talk.")
    await eventually(lambda: model_server.count)

    await run.cancel()
    run = await runs.send("a", "Pay instead.", id=run.id, policy=Policy(deny=["tool:pay"]))

    assert ((await run.result()).text, (await run.tool_calls())[0].status) == ("I may not.", "denied")


async def test_a_model_cannot_repeat_an_interrupted_call_unasked(serve, model_server):
    paid = []

    @tool(timeout=0.2)
    async def charge() -> None:
        paid.append(None)
        await asyncio.sleep(1)

    model_server.respond = turns(call("charge"), call("charge"), say("Done."))
    policy = Policy(allow=["tool:charge"], unattended=True)
    run = await (await serve(Agent("a", model=MODEL, tools=[charge], policy=policy))).start("a", "Charge.")
    await run.result()

    assert (len(paid), [each.status for each in await run.tool_calls()]) == (1, ["interrupted", "denied"])


async def test_a_tool_that_cannot_tell_whether_it_acted_raises_a_recovery_request(serve, model_server):
    @tool
    async def charge() -> None:
        raise InDoubt("the bank hung up")

    model_server.respond = turns(call("charge"), say("Done."))
    runs = await serve(Agent("a", model=MODEL, tools=[charge], policy=Policy(allow=["tool:charge"])))
    request = await next_request(await runs.start("a", "Charge."))
    assert (request.kind, "the bank hung up" in request.reason) == ("recovery", True)
