"""`reply()` ends when the run has nothing more to say, and no sooner."""

import asyncio
import re

import pytest
from temporalio.worker import Worker

from outlast import Agent, InvalidInput, NotReady, OutlastError, OutlastPlugin, Runs, tool, ui
from support import MODEL, call, calls, next_request, reaches, say

pytestmark = pytest.mark.usefixtures("patient_deciders")

REPLIES = {
    "Refund.": call("refund"),
    "Both.": calls(call("refund"), call("refund", cents=2)),
    "Export.": call("export"),
    "Slow.": call("slow"),
    "Delegate.": call("a", task="Refund."),
}


@pytest.fixture
async def chat(serve, model_server, task_queue):
    class Chat:
        ready = asyncio.Event()

        async def open(self):
            agent = Agent("a", model=MODEL, tools=[refund, export, slow], subagents=["a"])
            self.runs = await serve(agent, rollover_events=20)

        async def send(self, text):
            return await self.runs.send("a", text, id=task_queue)

        async def say(self, text):
            return await (await self.send(text)).reply()

        async def latest(self):
            return await (await self.runs.get(task_queue)).reply()

    @tool
    async def refund(cents: int = 1) -> str:
        return f"Paid {cents}."

    @tool(read_only=True)
    async def export() -> str:
        if not Chat.ready.is_set():
            raise NotReady(3600)
        return "Exported."

    @tool(read_only=True)
    async def slow() -> str:
        await Chat.ready.wait()
        return "At last."

    model_server.respond = lambda asked: REPLIES.get(asked.last_text) or say(f"Read: {asked.last_text}")
    await (chat := Chat()).open()
    return chat


async def test_the_latest_reply_is_the_one_that_follows_a_sleep(chat):
    run = await chat.send("Export.")
    assert ((await run.reply()).result, (await chat.latest()).result) == (None, None)
    chat.ready.set()
    await run.wake()
    await reaches(chat.runs, run, "wake")

    assert [(await chat.latest()).text for _ in range(2)] == ["Read: Exported."] * 2


@pytest.mark.parametrize("deferred", [False, True])
async def test_the_latest_reply_follows_a_sub_agents_approved_request(chat, deferred):
    (request,) = (await chat.say("Delegate.")).requests
    if deferred:
        await chat.say("There?")
    assert [each.id for each in (await chat.latest()).requests] == [request.id]
    await request.approve()

    answer = await chat.latest()
    assert (answer.result.ok, "Paid 1." in answer.text) == (True, True)


@pytest.mark.parametrize("choice", ["approve", "deny"])
async def test_a_reply_ends_while_the_latest_turn_waits_for_a_sub_agent(chat, choice):
    (request,) = (await chat.say("Refund.")).requests
    await chat.say("Delegate.")
    await request.decide(choice)

    assert [each.run_id == request.run_id for each in (await chat.latest()).requests] == [False]


async def test_a_decision_during_another_reply_gets_its_own_answer(chat):
    (request,) = (await chat.say("Refund.")).requests
    run = await chat.send("Slow.")
    await reaches(chat.runs, run, "dispatch")
    await request.approve()
    latest = asyncio.create_task(chat.latest())
    chat.ready.set()

    assert "Paid 1." in (await latest).text


async def test_a_paused_run_that_still_waits_for_a_person_is_at_rest_and_a_cancel_ends_a_reply(
    chat, model_server
):
    run = await chat.send("Both.")
    await (await next_request(run)).approve()
    await run.pause()
    await reaches(chat.runs, run, "pause")
    assert len((await chat.latest()).requests) == 1
    with pytest.raises(InvalidInput, match="no message with the id"):
        await run.reply("other")

    unheard = await chat.send("There?")
    await run.cancel()
    assert [each.result.outcome.kind for each in (await unheard.reply(), await chat.latest())] == [
        "cancelled"
    ] * 2

    await chat.say("Never mind.")
    said = [each["content"] for each in model_server.requests[-1].messages if each["role"] == "user"]
    assert said[-2:] == ["There?", "Never mind."]


@pytest.mark.parametrize("stream", [ui.vercel, ui.ag_ui])
@pytest.mark.parametrize("action", ["resume", "fork"])
async def test_a_stream_that_opens_before_its_segment_has_begun_has_only_the_new_reply(
    serve, model_server, action, stream
):
    opened = asyncio.Event()

    class Held:
        async def on_input(self, ctx, text):
            if text == "Second.":
                await opened.wait()
            return text

    model_server.respond = lambda asked: say(asked.last_text.upper())
    runs = await serve(Agent("a", model=MODEL, hooks=[Held()]))
    await (first := await runs.start("a", "First.")).result()
    run = await getattr(runs, action)(first.id, "Second.")
    asyncio.get_running_loop().call_later(0.3, opened.set)

    shown = b"".join([chunk async for chunk in stream(run)]).decode()
    assert "".join(re.findall(r'"delta": "(.*?)"', shown)) == "SECOND."


async def test_a_reply_is_read_by_its_id_before_a_worker_has_the_message(
    serve, model_server, client, task_queue
):
    model_server.respond = lambda asked: say(asked.last_text.upper())
    runs = await serve(agent := Agent("a", model=MODEL))
    await serve.stop()
    runs = Runs(client, store=runs.store, task_queue=f"{task_queue}-later")
    lost = await runs.send("a", "Lost.", id=task_queue)
    await client.get_workflow_handle(task_queue).terminate()

    for text in ("First.", "Second."):
        await runs.send("a", text, id=task_queue, message_id=text)
        reply = asyncio.create_task((await runs.get(task_queue)).reply(text))
        assert not (await asyncio.wait([reply], timeout=0.2))[0]
        plugin = OutlastPlugin(agent, store=runs.store)
        async with Worker(client, task_queue=runs.task_queue, plugins=[plugin], max_cached_workflows=0):
            assert (await reply).text == text.upper()
            await (await runs.get(task_queue)).result()

    with pytest.raises(OutlastError, match="never read the message"):
        await lost.reply()
