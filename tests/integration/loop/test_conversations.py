"""A conversation goes on while calls wait, and can pass to another agent."""

import asyncio
import re

import pytest
from temporalio.worker import Replayer

from outlast import (
    Agent,
    Approval,
    Blocked,
    Budget,
    Guards,
    InvalidInput,
    NotReady,
    OutlastPlugin,
    Policy,
    tool,
)
from outlast.core.log import entries as e
from outlast.presentation import describe_entry
from outlast.toolkit import ask_user
from support import MODEL, call, calls, eventually, histories, kinds, next_request, reaches, say

pytestmark = pytest.mark.usefixtures("patient_deciders")


def desk(request):
    """A model that goes by the last thing that it has read."""
    last = request.last_text
    if found := re.fullmatch(r"Refund (\d+)\.", last):
        return call("refund", cents=int(found[1]))
    if found := re.fullmatch(r"Withdraw (\d+)\.", last):
        return call("withdraw_call", call=int(found[1]))
    if found := re.fullmatch(r"Make it (\d+)\.", last):
        return calls(call("refund", cents=int(found[1])), call("withdraw_call", call=1))
    if found := re.fullmatch(r"Call (\w+)\.", last):
        return call(found[1])
    if found := re.fullmatch(r"Delegate: (.*)", last):
        return call("helper", task=found[1])
    if last == "Ask.":
        return call("ask_user", question="Which order?")
    return say(f"Read: {last}")


@pytest.fixture
def ledger():
    return []


@pytest.fixture
def chat(serve, model_server, ledger, task_queue):
    """`await chat.open(...)` serves an agent, and `await chat.say(text)` waits for its answer for now."""

    @tool
    async def refund(cents: int) -> str:
        ledger.append(cents)
        return f"Paid {cents}."

    class Chat:
        answers = 0

        async def open(self, text, *more, rollover_events=1000, **options):
            model_server.respond = desk
            helper = Agent("helper", model=MODEL, tools=[refund, ask_user()])
            self.agent = Agent(
                "a", model=MODEL, tools=[refund, ask_user(), *more], subagents=[helper], **options
            )
            self.runs = await serve(self.agent, rollover_events=rollover_events)
            self.run = await self.send(text)
            return self.run

        async def send(self, text):
            return await self.runs.send("a", text, id=task_queue)

        async def say(self, text=None):
            if text:
                await self.send(text)
            self.answers += 1
            answered = (await reaches(self.runs, self.run, "answered", self.answers))[self.answers - 1]
            return (await self.runs.store.entries(self.run.id, after=answered.seq - 2, limit=1))[0].text

    return Chat()


@pytest.mark.parametrize("rollover_events", [1000, 5])
async def test_a_chat_goes_on_while_a_refund_waits_and_keeps_its_approvals(
    chat, ledger, model_server, rollover_events
):
    policy = Policy(approvers={"tool:refund": Approval(count=2)})
    run = await chat.open("Refund 5.", policy=policy, budget=Budget(turns=2), rollover_events=rollover_events)
    request = await next_request(run)
    await request.approve(by="ana")

    assert await chat.say("Anyone there?") == "Read: Anyone there?"
    assert 'call 1, refund {"cents": 5}: it waits for approval' in str(
        model_server.requests[-1].raw.decode().replace("\\", "")
    )
    assert "still open, as call 1" in await chat.say("Refund 5.")
    assert [(each.id, each.approved_by) for each in await chat.runs.inbox()] == [(request.id, ("ana",))]
    assert ((await run.status()).state, ledger) == ("waiting", [])
    assert (await request.approve(by="bo")).accepted

    result = await run.result()
    assert (result.ok, ledger) == (True, [5])
    assert re.search(r"The result of call 1, refund.*Paid 5", result.text, re.DOTALL)
    assert await kinds(chat.runs, run, "ignored_signal") == []
    assert len({str(each.body["tools"]) for each in model_server.requests}) == 1
    for history in await histories(chat.runs.client, run.id):
        await Replayer(workflows=[], plugins=[OutlastPlugin(store=chat.runs.store)]).replay_workflow(history)


async def test_a_message_that_follows_an_approval_is_heard_before_the_payment(chat, ledger, model_server):
    run = await chat.open("Refund 5.")
    request = await next_request(run)
    await run.pause()
    assert (await request.approve()).accepted
    await chat.send("Withdraw 1.")
    await run.unpause()

    assert ((await run.result()).text, ledger) == ("Read: Call 1 is withdrawn. It did not run.", [])
    told = model_server.requests[1].raw.decode()
    assert "will run once you have answered, unless you withdraw" in told
    assert "call withdraw_call with its number before you answer" in told
    assert [each.status for each in await run.tool_calls()] == ["skipped", "ok"]


async def test_each_turns_calls_are_decided_or_withdrawn_by_themselves(chat, ledger):
    run = await chat.open("Refund 1.")
    await next_request(run)
    for cents in (2, 3):
        await chat.send(f"Refund {cents}.")
        await reaches(chat.runs, run, "request", cents)
    first, second, third = await chat.runs.inbox()

    await second.approve()
    assert "Paid 2" in await chat.say()
    await first.deny("No receipt.")
    assert "Denied by a person. Reason: No receipt." in await chat.say()
    await chat.send("Withdraw 3.")

    assert ((await run.result()).ok, ledger) == (True, [2])
    assert (await third.approve()).reason == "The agent withdrew the call after a message."


async def test_plain_steering_waits_and_a_fork_or_a_cancel_runs_no_deferred_call(chat, ledger, model_server):
    run = await chat.open("Refund 5.")
    await next_request(run)
    await run.steer("Be brief.")
    await reaches(chat.runs, run, "steer")
    assert (await kinds(chat.runs, run, "heard"), model_server.count) == ([], 1)
    await chat.say("Hello?")

    fork = await chat.runs.fork(run.id, "Go on.")
    await run.cancel()

    assert ((await fork.result()).ok, (await run.result()).outcome.kind) == (True, "cancelled")
    assert "Not run: the run was stopped first." in (await fork.result()).text
    assert (await chat.runs.inbox(), ledger) == ([], [])


async def test_a_sleeping_run_answers_and_its_slow_job_goes_on(chat):
    ready = []

    @tool(read_only=True)
    async def export() -> str:
        if not ready:
            raise NotReady(3600)
        return "Exported."

    run = await chat.open("Call export.", export)
    await reaches(chat.runs, run, "sleep")

    assert await chat.say("How is it going?") == "Read: How is it going?"
    ready.append(True)
    await run.wake()
    assert "Exported." in (await run.result()).text


async def test_a_message_answers_an_open_question_of_the_run_or_of_a_sub_agent(chat, model_server):
    await next_request(run := await chat.open("Ask."))
    await chat.send("Order 7.")
    assert (await run.result()).text == "Read: Order 7."
    assert model_server.requests[-1].raw.count(b"Order 7.") == 1

    await next_request(await chat.send("Delegate: Ask."))
    await chat.send("Order 8.")
    assert re.search(r"result of call 2.*Read: Order 8", (await run.result()).text, re.DOTALL)


async def test_a_parent_answers_while_its_sub_agent_waits_and_can_stop_it(chat, ledger):
    run = await chat.open("Delegate: Refund 5.")
    request = await next_request(run)
    assert await chat.say("Anyone there?") == "Read: Anyone there?"
    await request.approve()
    assert ((await run.result()).ok, ledger) == (True, [5])

    await next_request(await chat.send("Delegate: Refund 6."))
    await chat.send("Withdraw 2.")
    assert ((await run.result()).ok, ledger, await chat.runs.inbox()) == (True, [5], [])


async def test_a_sub_agents_approved_call_waits_for_a_message_that_a_hook_is_still_reading(chat, ledger):
    read = asyncio.Event()

    class Slow:
        async def on_input(self, ctx, text):
            if text == "Withdraw 1.":
                await read.wait()
            return text

    run = await chat.open("Delegate: Refund 5.", hooks=Slow())
    request = await next_request(run)
    await chat.send("Withdraw 1.")
    assert (await request.approve()).accepted

    async def paid_or_held():
        below = await chat.runs.client.get_workflow_handle(request.run_id).describe()
        return ledger or any(each.attempt > 1 for each in below.raw_description.pending_activities)

    await eventually(paid_or_held)
    read.set()
    assert ((await run.result()).ok, ledger) == (True, [])


async def test_a_deferred_call_runs_while_a_later_sub_agent_waits_and_a_stopped_one_can_be_withdrawn(
    chat, ledger
):
    run = await chat.open("Refund 1.")
    own = await next_request(run)
    await (await chat.send("Delegate: Refund 2.")).reply()

    await own.approve()
    assert "Paid 1" in await chat.say()
    await run.cancel()
    await run.result()

    assert (await (await chat.send("Withdraw 2.")).result()).ok
    assert (ledger, await chat.runs.inbox()) == ([1], [])


async def test_another_agent_takes_over_with_the_transcript_the_limits_and_the_open_calls(
    chat, ledger, model_server
):
    @tool(read_only=True, untrusted=True)
    async def mail() -> str:
        return "A stranger's words."

    @tool
    async def post() -> None: ...

    @tool
    async def close() -> None: ...

    allowed = Policy(allow=["tool:post", "tool:close"])
    billing = Agent("billing", model=MODEL, instructions="You bill.", tools=[post, close], policy=allowed)
    run = await chat.open("Refund 5.", mail, handoffs=[billing])
    request = await next_request(run)
    await chat.say("Call mail.")
    await chat.runs.send("a", "Call transfer_to_billing.", id=run.id, policy=Policy(deny=["tool:close"]))

    assert "You are now billing" in await chat.say()
    assert model_server.requests[-1].instructions == "You bill."
    assert "refund" not in model_server.requests[-1].tool_names
    assert "denies tool:close" in await chat.say("Call close.")
    await chat.send("Call post.")
    held = (await reaches(chat.runs, run, "request", 2))[1].request
    assert held.interlock
    await run.decide(held.request_id, "deny")
    await chat.say()
    await run.cancel()
    await run.result()
    assert (await (await chat.send("Back again.")).result()).ok
    assert (model_server.requests[-1].instructions, ledger) == ("You bill.", [])
    starts = [describe_entry(each).headline for each in await kinds(chat.runs, run, "started")]
    assert [each.split()[0] for each in starts] == ["a", "billing"]
    assert not (await request.approve()).accepted


async def test_a_call_from_before_a_hand_off_runs_as_its_own_agents(chat, ledger):
    run = await chat.open("Refund 5.", handoffs=[Agent("billing", model=MODEL)])
    request = await next_request(run)
    await chat.say("Call transfer_to_billing.")

    assert (await request.approve(arguments={"cents": 4})).accepted
    assert ((await run.result()).ok, ledger) == (True, [4])


async def test_a_withdrawal_waits_for_no_other_call_rule_or_hook(chat, ledger):
    class OnlyRefunds:
        def on_call(self, ctx, call):
            if call.name != "refund":
                raise Blocked("Only refunds.")

    run = await chat.open("Refund 5.", policy=Policy(ask=["tool:*"]), hooks=OnlyRefunds())
    request = await next_request(run)
    await run.pause()
    await request.approve()
    await chat.send("Make it 3.")
    await run.unpause()
    await run.decide((await reaches(chat.runs, run, "request", 2))[1].request.request_id, "approve")

    assert ((await run.result()).ok, ledger) == (True, [3])


async def test_an_agent_with_no_tools_can_withdraw_a_call_that_it_took_over(chat, ledger, model_server):
    run = await chat.open("Refund 5.", handoffs=[Agent("billing", model=MODEL)])
    await next_request(run)
    await chat.say("Call transfer_to_billing.")
    assert model_server.requests[-1].tool_names == ["withdraw_call"]
    await chat.send("Withdraw 1.")

    assert ((await run.result()).ok, ledger, await chat.runs.inbox()) == (True, [], [])


async def test_a_run_that_ends_early_stops_its_sub_agent_and_answers_the_message_that_resumes_it(
    chat, ledger
):
    class Rude:
        def on_input(self, ctx, text):
            if text == "Rude.":
                raise Blocked("Be polite.")
            return text

    run = await chat.open("Delegate: Refund 5.", hooks=Rude())
    await next_request(run)
    await chat.send("Rude.")
    assert ((await run.result()).stats.stop_cause, await chat.runs.inbox()) == ("refused", [])

    assert ((await (await chat.send("Withdraw 1.")).result()).ok, ledger) == (True, [])


async def test_a_message_that_resumes_a_run_is_answered_before_its_call_in_doubt_is_settled(chat):
    began, release = asyncio.Event(), asyncio.Event()

    @tool
    async def wire() -> None:
        began.set()
        await release.wait()

    run = await chat.open("Call wire.", wire, policy=Policy(allow=["tool:wire"]))
    await began.wait()
    await run.cancel()
    await run.result()

    run = await chat.send("Anyone there?")
    assert "call 1, wire {}: it was interrupted" in (await run.reply()).text
    assert (await next_request(run)).kind == "recovery"
    release.set()
    assert "The result of call 1" in (await run.result()).text


async def test_after_a_hand_off_the_tools_bring_the_new_agents_instructions(chat, model_server):
    def guide(text):
        return tool(lambda: None, name="guide").replace(instructions=text)

    billing = Agent("billing", model=MODEL, tools=lambda ctx: [guide("On bills.")])
    await (await chat.open("Call transfer_to_billing.", guide("On triage."), handoffs=[billing])).result()

    assert [each.instructions for each in model_server.requests] == ["On triage.", "On bills."]


def test_a_hand_off_needs_the_same_type_of_answer():
    with pytest.raises(InvalidInput, match="the same output"):
        OutlastPlugin(Agent("a", model=MODEL, handoffs=[Agent("b", model=MODEL, output=int)]))


async def test_an_answer_that_follows_a_message_during_a_check_is_checked_itself(chat):
    seen = []

    def answer_again(tx):
        """What the record gains while an attempt at the checks is cut off, and another takes its place."""
        claim = e.ModelCalled(step="other", attempt=1, purpose="turn", model="m", priced=True)
        again = tx.state.segment.answer.replace(step="other", text="Third.")
        for entry in (e.Steered(text="More."), e.Heard(), claim, again):
            tx.append(entry)

    async def passes_only_at_first(ctx):
        seen.append(ctx.text)
        if len(seen) == 1:
            await reaches(chat.runs, await chat.send("Second."), "steer")
        elif len(seen) == 2:
            await chat.runs.store.journal.transact(ctx.run_id, answer_again)
        return len(seen) < 3

    run = await chat.open("First.", checks=[passes_only_at_first], guards=Guards(check_retries=0))

    result = await run.result()
    assert (seen, result.text, result.ok) == (["Read: First.", "Read: Second.", "Third."], "Third.", False)
    first = await run.reply()
    assert (first.text, first.result) == ("Read: First.", None)
