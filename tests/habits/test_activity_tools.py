import threading
from dataclasses import dataclass
from datetime import timedelta

import pytest
from outlast.activities import attempts
from pydantic import BaseModel
from temporalio import activity
from temporalio.exceptions import ApplicationError

from outlast import Agent, InvalidInput, Policy, activity_tool, tool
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


async def test_a_thread_heartbeats_and_outlasts_own_beats_keep_its_details(serve, client, monkeypatch):
    monkeypatch.setattr(attempts, "HEARTBEAT_SECONDS", 0.5)
    seen = threading.Event()

    @activity.defn
    def export() -> None:
        activity.heartbeat("row 7")
        activity.heartbeat()
        seen.wait(30)

    async def details():
        pending = (await client.get_workflow_handle(run.id).describe()).raw_description.pending_activities
        return [payload.data for each in pending for payload in each.heartbeat_details.payloads]

    agent = Agent(
        "a", model=ScriptedModel(call(export), "Done."), tools=[export], policy=Policy(allow=["tool:export"])
    )
    run = await (await serve(agent)).start(agent, "Go")
    try:
        assert await eventually(details) == [b'"row 7"']
    finally:
        seen.set()
    assert (await run.result()).ok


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
