from pathlib import Path

import pytest

from integration.temporal import flows
from outlast import Agent, InvalidInput, NotReady, ToolContext, tool
from outlast.testing import (
    ScriptedModel,
    after_tool,
    approve_all,
    before_tool,
    call,
    decider,
    during_model_call,
    say,
    while_waiting,
)


@tool
def refund(ctx: ToolContext, cents: int) -> str:
    with Path(ctx.context).open("a") as ledger:
        ledger.write(f"{cents}\n")
    return "refunded"


@tool(read_only=True)
def export(ctx: ToolContext) -> str:
    if not Path(ctx.context).exists():
        Path(ctx.context).touch()
        raise NotReady(1)
    return "exported"


clerk = Agent("clerk", model=ScriptedModel(call(refund, cents=5), say("Refunded it.")), tools=[refund])
poller = Agent("poller", model=ScriptedModel(call(export), "Exported."), tools=[export])


async def test_a_refund_is_paid_once_through_a_kill_at_every_kind_of_step(outlast_env, tmp_path):
    recoveries = iter(["retry", "completed"])

    async def decide(request):
        return await request.decide(next(recoveries) if request.kind == "recovery" else "approve")

    crash = [while_waiting(), before_tool(refund), after_tool("refund"), during_model_call(2)]
    trial = await outlast_env.run(clerk, "Go", context=str(tmp_path / "ledger"), decide=decide, crash=crash)

    assert (trial.result.text, trial.kills) == ("Refunded it.", 4)
    assert [request.kind for request in trial.requests] == ["approval", "recovery", "recovery"]
    assert (tmp_path / "ledger").read_text() == "5\n"
    assert not trial.result.stats.usage_complete


async def test_a_sleep_counts_as_waiting_and_a_step_that_never_comes_fails_the_test(outlast_env, tmp_path):
    crash = [while_waiting(), during_model_call(9)]
    with pytest.raises(AssertionError, match=r"never came to during_model_call\(9\), so"):
        await outlast_env.run(poller, "Go", context=str(tmp_path / "job"), crash=crash)


async def test_rollovers_can_be_forced(outlast_env, tmp_path):
    trial = await outlast_env.run(clerk, "Go", context=str(tmp_path / "l"), decide=approve_all, rollover=True)

    assert trial.result.ok
    assert trial.rollovers >= 2


async def test_a_crash_test_that_cannot_work_is_refused_with_the_cause(outlast_env):
    with pytest.raises(InvalidInput, match="top level of a module"):
        await outlast_env.run(Agent("local", model=ScriptedModel("Hi")), "Go", crash=during_model_call())
    with pytest.raises(InvalidInput, match=r"names no tool.*refund"):
        await outlast_env.run(clerk, "Go", crash=after_tool("refnd"))
    with pytest.raises(InvalidInput, match="counts from 1"):
        during_model_call(0)
    with pytest.raises(InvalidInput, match="recover is"):
        decider(recover="approve")


async def test_a_users_workflow_is_served_and_a_worker_can_be_killed_at_will(outlast_env):
    async with outlast_env.serve(
        flows.quoter, crash=[], workflows=[flows.Publish], activities=[flows.publish]
    ) as runs:
        await runs.kill_worker()
        published = await runs.client.execute_workflow(
            flows.Publish.run, "Go", id=runs.task_queue, task_queue=runs.task_queue
        )
        trial = await runs.trial(await runs.get(f"{runs.task_queue}-run"))

    assert (published, trial.kills) == ("published 7", 1)
