"""The `wait` tool, and what a run remembers over a long time."""

import re

from outlast import Agent, Budget, tool
from outlast.testing import ScriptedModel, call
from outlast.toolkit import wait
from support import kinds, next_request, reaches


@tool(read_only=True, quick=True)
async def feed() -> str:
    return "Nothing new."


@tool(read_only=True, quick=True)
async def page(n: int, note: str = "") -> str:
    return f"Page {n}. ".ljust(1500, "x") + f" FACT-{n} ".ljust(1500, "y")


def echo(prompt):
    return " | ".join(message.text for message in prompt.messages[2:])


async def test_wake_ends_a_wait_and_the_model_reads_the_reason(serve):
    model = ScriptedModel(call("wait", seconds=86400, reason="The build"), echo)
    runs = await serve(Agent("a", model=model, tools=[wait()]))
    run = await runs.start("a", "Watch.")

    assert (await reaches(runs, run, "sleep"))[0].reason == "The build"
    assert (await run.status()).state == "sleeping"
    await run.wake(by="ci", reason="It is green.")

    assert (await run.result()).text.endswith("ci ended the wait: It is green.")


async def test_send_ends_a_wait_and_the_model_reads_the_message(serve):
    runs = await serve(Agent("a", model=ScriptedModel(call("wait", seconds=86400), echo), tools=[wait()]))
    run = await runs.start("a", "Watch.")
    await reaches(runs, run, "sleep")

    await runs.send("a", "Stop watching.", id=run.id)

    assert (await run.result()).text.endswith("A message ended the wait. | Stop watching.")


async def test_polling_a_quiet_feed_between_waits_is_not_stuck(serve):
    model = ScriptedModel(
        *[[call("wait", seconds=0.01), call("feed")]] * 8,
        *[call("feed"), call("wait", seconds=0.01)] * 7,
        "Quiet.",
    )
    runs = await serve(Agent("a", model=model, tools=[wait(), feed]))
    run = await runs.start("a", "Watch.")

    assert (await run.result()).ok
    assert await kinds(runs, run, "notice") == []
    slept, looked = (await run.tool_calls())[:2]
    assert slept.ended_at <= looked.started_at


async def test_the_summariser_reads_every_result_whole_even_those_that_were_cut_to_stubs(serve):
    def keep_facts(prompt):
        return " ".join(dict.fromkeys(re.findall(r"FACT-\d+", prompt.messages[0].text)))

    model = ScriptedModel(*(call("page", n=n) for n in range(1, 61)), "Read.", aside=keep_facts)
    runs = await serve(Agent("a", model=model, tools=[page], context_window=8000, budget=Budget(turns=99)))
    run = await runs.start("a", "Read.")
    assert (await run.result()).ok

    asides = [prompt.messages[0].text for prompt in model.prompts if not prompt.tools]
    facts = re.findall(r"FACT-(\d+)", model.prompts[-1].messages[1].text)
    assert not (await kinds(runs, run, "compaction"))[0].summarised
    assert [text for text in asides if "left out" in text or len(text) > 8000 * 3] == []
    assert facts == [str(n) for n in range(1, len(facts) + 1)]
    assert len(facts) > 20


async def test_an_approved_plan_survives_compaction_and_is_no_longer_asked_for(serve):
    plan = "1. Read every page.\n2. Touch nothing in  vendor/."
    model = ScriptedModel(
        call("propose_plan", plan=plan), *(call("page", n=n, note="n" * 2000) for n in range(20)), "Read."
    )
    runs = await serve(Agent("a", model=model, tools=[page], context_window=8000, plan_first=True))
    run = await runs.start("a", "Read.")
    await (await next_request(run)).approve()

    assert (await run.result()).stats.compactions >= 2
    first, *_, last = model.prompts
    assert ["put your plan" in prompt.instructions for prompt in (first, last)] == [True, False]
    assert [message.text.count(plan) for message in last.messages if plan in message.text] == [1]
