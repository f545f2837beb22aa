"""Only the right people, and enough of them, let a call run."""

import asyncio

import pytest

from outlast import Agent, Approval, InDoubt, Policy, ToolContext, tool
from outlast.testing import ScriptedModel, call
from support import eventually, kinds, next_request, outlast

pytestmark = pytest.mark.usefixtures("patient_deciders")
FINANCE = {"roles": ["finance"]}


def refunds(ledger, cents=5000, *, doubts=0, **options):
    def who(ctx, cents):
        if cents == 13:
            raise KeyError("limit")
        if cents == 14:
            return [Approval("finance"), Approval("legal")]
        return Approval("finance", 2, exclude=["customer"]) if cents > 1000 else True

    @tool(ask_if=who)
    async def refund(ctx: ToolContext, cents: int) -> None:
        ledger.append((cents, ctx.approved_by))
        if len(ledger) <= doubts:
            raise InDoubt("the bank did not answer")

    return Agent("a", model=ScriptedModel(call(refund, cents=cents), "Done."), tools=[refund], **options)


async def test_two_named_people_with_the_role_approve_across_a_restart_and_rollovers(serve):
    agent = refunds(ledger := [])
    runs = await serve(agent, rollover_events=20)
    run = await runs.start(agent, "Go.")
    request = await next_request(run)

    refused = [
        await request.approve(**FINANCE),
        await request.approve(by="clerk"),
        await request.deny(by="clerk"),
        await request.approve(by="Customer", **FINANCE),
        await request.approve(by="ana", remember=["tool:refund"], **FINANCE),
    ]
    first = await request.approve(by="ana", **FINANCE)
    runs = await serve(agent, rollover_events=20)
    refused.append(await request.approve(by="ANA", **FINANCE))

    assert [ack.accepted for ack in refused] == [False] * 6
    assert (first.accepted, first.open_request, ledger) == (True, request.id, [])
    [waiting], [queried] = (
        await runs.inbox(),
        (await runs.client.get_workflow_handle(run.id).query("status"))["pending"],
    )
    assert (waiting.needs, waiting.approved_by) == ((Approval("finance", 1, ["customer"]),), ("ana",))
    assert (queried["needs"][0]["count"], queried["approved_by"]) == (1, ["ana"])
    assert [waiting.waits_for(by, ["finance"]) for by in ("ana", "customer", "bo")] == [False, False, True]
    shown = await asyncio.to_thread(outlast, "inbox")
    assert '1 person with the role "finance"' in shown.stdout

    assert (await waiting.approve(by="bo", **FINANCE)).open_request is None
    assert (await run.result()).ok
    assert ledger == [(5000, ("ana", "bo"))]
    assert [each.approved_by for each in (await run.receipt()).approvals] == [["ana", "bo"]]
    assert (await runs.store.verify(run.id)).ok


async def test_any_eligible_person_can_deny_even_after_approving(serve):
    runs = await serve(refunds(ledger := []))
    run = await runs.start("a", "Go.")
    request = await next_request(run)

    await request.approve(by="ana", **FINANCE)
    assert (await request.deny("On second thought.", by="ana", **FINANCE)).accepted

    await run.result()
    assert ([each.status for each in await run.tool_calls()], ledger) == (["denied"], [])


async def test_an_edit_is_judged_afresh_and_clears_earlier_approvals(serve):
    runs = await serve(refunds(ledger := [], 150))
    run = await runs.start("a", "Go.")
    small = await next_request(run)

    assert "KeyError" in (await small.approve(by="clerk", arguments={"cents": 13})).reason
    raised = await small.approve(by="clerk", arguments={"cents": 50_000})
    large = await next_request(run)
    assert (raised.open_request, large.arguments, large.approved_by) == (large.id, {"cents": 50_000}, ())
    assert not (await large.approve(by="clerk", arguments={"cents": 150})).accepted
    await large.approve(by="ana", **FINANCE)
    await large.approve(by="bo", arguments={"cents": 40_000}, **FINANCE)
    assert "bo edited the call" in (await large.approve(by="cy", **FINANCE)).reason
    lowered = await next_request(run)
    assert (lowered.approved_by, ledger) == (("bo",), [])
    await lowered.approve(by="cy", **FINANCE)

    assert (await run.result()).ok
    assert ledger == [(40_000, ("bo", "cy"))]
    decided = [(each.decision, each.approved_by) for each in (await run.receipt()).approvals]
    assert decided == [("edited", []), ("edited", []), ("approve", ["bo", "cy"])]


async def test_a_retry_needs_the_same_people_and_a_root_passes_on_signals(serve):
    helper = refunds(ledger := [], doubts=1)
    lead = Agent("lead", model=ScriptedModel(call("a", task="Refund."), "Done."), subagents=[helper])
    runs = await serve(lead)
    run = await runs.start(lead, "Go.")
    request = await next_request(run)
    for by in ("ana", "bo"):
        decision = {"request_id": request.id, "decision": "approve", "by": by, **FINANCE}
        await runs.client.get_workflow_handle(run.id).signal("decide", decision)

    async def recovery():
        return [each for each in await runs.inbox() if each.kind == "recovery"]

    [doubt] = await eventually(recovery)
    assert not (await doubt.retry(by="customer", **FINANCE)).accepted
    assert (await run.decide(doubt.id, "retry", by="bo", **FINANCE)).open_request == doubt.id
    await doubt.retry(by="cy", **FINANCE)

    assert (await run.result()).ok
    assert ledger == [(5000, ("ana", "bo")), (5000, ("ana", "bo", "cy"))]


async def test_a_rule_that_is_deployed_during_the_wait_holds(serve):
    run = await (await serve(refunds(ledger := [], 150))).start("a", "Go.")
    request = await next_request(run)

    runs = await serve(refunds(ledger, 150, policy=Policy(approvers={"tool:refund": Approval("legal")})))
    await request.approve(by="clerk")
    await (await eventually(runs.inbox))[0].approve(by="counsel", roles=["legal"])

    assert (await run.result()).ok
    assert (len(ledger), len(await kinds(runs, run, "request"))) == (1, 2)


@pytest.mark.parametrize(("cents", "error"), [(13, "KeyError"), (14, "one Approval")])
async def test_nobody_stands_in_for_the_approvers_of_an_ask_if_that_fails(serve, cents, error):
    runs = await serve(refunds(ledger := [], cents=cents))
    run = await runs.start("a", "Go.")

    assert (await run.result()).ok
    assert (ledger, await kinds(runs, run, "request")) == ([], [])
    assert error in (await kinds(runs, run, "result"))[0].text
