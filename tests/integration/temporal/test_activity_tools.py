import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest
from pydantic import BaseModel
from temporalio import activity
from temporalio.exceptions import ApplicationError

from outlast import Agent, InvalidInput, activity_tool, tool
from outlast.testing import ScriptedModel, call
from support.processes import eventually


@dataclass
class Refund:
    order: str
    cents: int = 1


class Node(BaseModel):
    """A tree."""

    below: list["Node"] = []


class Billing:
    @activity.defn(name="billing.refund")
    async def refund(self, refund: Refund) -> Refund:
        """Refund an order."""
        if refund.cents > 100:
            raise ApplicationError("That is over the limit.", type="Limit", non_retryable=True)
        activity.heartbeat("paying")
        return Refund(f"{refund.order} in {activity.info().workflow_id}", refund.cents)


@activity.defn
def count(node: Node, /) -> int:
    return 1 + sum(map(count, node.below))


def test_a_lone_record_gives_the_arguments():
    refund, counter = activity_tool(Billing().refund), tool(count)

    assert (refund.name, refund.spec.description) == ("billing_refund", "Refund an order.")
    assert list(refund.spec.parameters["properties"]) == ["order", "cents"]
    assert "$defs" not in refund.spec.parameters
    assert counter(**counter.signature.validate({"below": [{}, {}]})) == 3
    assert "Node" in counter.spec.parameters["$defs"]
    with pytest.raises(InvalidInput, match='Unknown argument "belo"'):
        counter.signature.validate({"belo": []})


@pytest.mark.parametrize(("given", "message"), [(len, "@activity.defn"), (Billing.refund, "an instance")])
def test_what_is_not_a_callable_activity_is_refused(given, message):
    with pytest.raises(InvalidInput, match=message):
        activity_tool(given)


async def test_an_activity_runs_under_the_policy_and_its_errors_reach_the_model(serve):
    calls = [call("billing_refund", order="A", cents=cents) for cents in (5, 500, "many")]
    agent = Agent("a", model=ScriptedModel(calls, "Done."), tools=[Billing().refund])
    run = await (await serve(agent)).start(agent, "Go")
    async for request in run.requests():
        await request.approve()
    paid, refused, invalid = await run.tool_calls()

    assert (paid.decision, f"A in {run.id}" in paid.result) == ("approve", True)
    assert (refused.status, refused.result) == ("error", "Limit: That is over the limit.")
    assert "not valid: cents:" in invalid.result


async def test_the_next_attempt_resumes_from_a_threads_last_heartbeat_details(serve):
    beaten, over = threading.Event(), threading.Event()

    @activity.defn
    def export() -> str:
        for place in activity.info().heartbeat_details:
            return f"resumed at {place}"
        activity.heartbeat("row 7")
        activity.heartbeat()  # as Outlast's own timer does
        beaten.set()
        over.wait(30)
        return "never resumed"

    agent = Agent("a", model=ScriptedModel(call(export), "Done."), tools=[tool(export, read_only=True)])
    run = await (await serve(agent)).start(agent, "Go")
    try:
        await eventually(beaten.is_set)
        await serve(agent)
        await run.result()
    finally:
        over.set()

    assert [each.result for each in await run.tool_calls()] == ["resumed at row 7"]


async def test_a_repeatable_activity_that_asks_for_a_retry_sleeps_and_runs_again(serve):
    errors = [ApplicationError("Busy.", next_retry_delay=timedelta(milliseconds=50))]

    @activity.defn
    async def look() -> str:
        if errors:
            raise errors.pop()
        return "found"

    agent = Agent("a", model=ScriptedModel(call(look), "Done."), tools=[activity_tool(look, read_only=True)])
    run = await (await serve(agent)).start(agent, "Go")
    await run.result()

    assert [each.result for each in await run.tool_calls()] == ["found"]
