"""A side effect is not repeated unawares, and a late result settles an interrupted call."""

import asyncio

import pytest

from outlast import Agent, Policy, tool
from outlast.testing import ScriptedModel, call, say
from support import kinds, next_request, reaches

REFUND = call("refund", order=7)


def clerk(paid, *replies, name="a", unattended=False, labels=None, **options):
    async def refund(order: int) -> str:
        paid.append(order)
        return "Refunded."

    policy = Policy(allow=["tool:refund"], unattended=unattended)
    return Agent(
        name,
        model=ScriptedModel(*replies, then="Done."),
        tools=[tool(refund, **labels or {})],
        policy=policy,
        **options,
    )


@pytest.mark.parametrize("replies", [[REFUND, REFUND], [[REFUND, REFUND]]], ids=["two turns", "one turn"])
@pytest.mark.parametrize(("decision", "payments"), [("approve", 2), ("deny", 1)])
async def test_the_same_refund_again_asks_a_person_and_says_when_it_ran(serve, replies, decision, payments):
    runs = await serve(clerk(paid := [], *replies))
    run = await runs.start("a", "Refund.")

    request = await next_request(run)
    [first] = await kinds(runs, run, "result")
    assert (request.reason, request.firm, paid) == (
        f"the same call already succeeded at {first.at:%F %T} UTC",
        True,
        [7],
    )
    await request.decide(decision)

    assert (await run.result()).ok
    assert paid == [7] * payments


async def test_an_unattended_run_tells_the_model_that_it_is_done_already(serve):
    runs = await serve(clerk(paid := [], *[REFUND] * 4, call("refund", order=8), unattended=True))
    run = await runs.start("a", "Refund.")
    await run.result()

    assert paid == [7, 8]
    assert ["it is done already" in each.result for each in await run.tool_calls()] == [
        False,
        True,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("label", ["repeatable", "idempotent"])
async def test_a_tool_can_say_that_repeats_are_ordinary(serve, label):
    runs = await serve(clerk(paid := [], REFUND, REFUND, labels={label: True}, unattended=True))
    await (await runs.start("a", "Refund.")).result()
    assert paid == [7, 7]


async def test_a_new_message_may_ask_for_it_again_and_a_bare_resume_may_not(serve):
    runs = await serve(clerk(paid := [], *[REFUND, "Done."] * 3, unattended=True))
    run = await runs.start("a", "Refund.")
    await run.result()

    await (await runs.resume(run.id)).result()
    assert paid == [7]
    await (await runs.resume(run.id, "Once more, please.")).result()
    assert paid == [7, 7]


async def test_a_fork_knows_its_sources_later_calls_whatever_it_is_told(serve):
    runs = await serve(clerk(paid := [], REFUND, unattended=True))
    await (source := await runs.start("a", "Refund.")).result()
    await (await runs.resume(source.id, "Thanks.")).result()

    await (fork := await runs.fork(source.id, "Try again.", turn=0)).result()
    await (await runs.fork(fork.id, turn=0)).result()

    assert paid == [7]
    assert "it is done already" in (await fork.tool_calls())[0].result


async def test_a_tree_knows_what_its_other_runs_have_done(serve):
    helper, delegate = clerk(paid := [], REFUND, name="helper"), call("helper", task="Refund.")
    runs = await serve(clerk(paid, delegate, delegate, REFUND, unattended=True, subagents=[helper]))
    assert (await (await runs.start("a", "Refund.")).result()).ok
    assert paid == [7]


def slow_payer(release, *replies, fails=False, **policy):
    async def pay() -> str:
        await release.wait()
        if fails:
            raise ValueError("Card declined.")
        return "Paid."

    return Agent(
        "a",
        model=ScriptedModel(call("pay"), *replies),
        tools=[tool(pay, timeout=0.1)],
        policy=Policy(allow=["tool:pay"], **policy),
    )


@pytest.mark.parametrize(("fails", "told"), [(False, "Paid."), (True, "Error: ValueError: Card declined.")])
async def test_a_late_result_settles_its_recovery_request_with_no_person(serve, fails, told):
    runs = await serve(
        slow_payer(release := asyncio.Event(), lambda prompt: prompt.messages[-1].text, fails=fails)
    )
    run = await runs.start("a", "Pay.")
    assert (await next_request(run)).kind == "recovery"

    release.set()

    assert (await run.result()).text == told
    assert [(each.decision, each.by, each.via) for each in await kinds(runs, run, "decision")] == [
        ("completed", None, "late_result")
    ]


async def test_an_unattended_run_hears_of_a_late_result_at_its_next_turn(serve):
    release, started = asyncio.Event(), []

    async def meanwhile(prompt):
        release.set()
        await reaches(runs, started[0], "late_result")
        return say("", call("pay"))

    runs = await serve(
        slow_payer(release, meanwhile, lambda prompt: prompt.messages[-1].text, unattended=True)
    )
    started.append(run := await runs.start("a", "Pay."))

    assert (await run.result()).text.endswith("has since finished (ok). Its result:\nPaid.")
    assert len(await kinds(runs, run, "dispatch")) == 1
