"""What a chat needs of the client: each message's reply, files, the list of messages and an import."""

import asyncio

import pytest

from outlast import Agent, InvalidInput, Media, Policy, ToolContext, tool
from outlast.checks import Check
from outlast.toolkit import ask_user
from support import MODEL, call, calls, say

pytestmark = pytest.mark.usefixtures("patient_deciders")


@tool
async def refund(ctx: ToolContext, cents: int) -> str:
    return f"Paid {cents} for {ctx.context}."


@tool(read_only=True)
async def whoami(ctx: ToolContext) -> str:
    return f"You are {ctx.context}."


REPLIES = {
    "Refund.": calls(call("refund", cents=1), call("refund", cents=2), text="One moment."),
    "Who?": call("whoami"),
    "Ask.": call("ask_user", question="Which order?"),
    "Delegate.": call("a", task="Refund."),
    "Guess.": say("A bad answer."),
}


@pytest.fixture
async def runs(serve, model_server):
    model_server.respond = lambda asked: REPLIES.get(asked.last_text) or say(f"Read: {asked.last_text[-60:]}")
    not_bad = Check(lambda ctx: "A bad" not in ctx.text, name="not bad")
    tools = [refund, whoami, ask_user()]
    return await serve(Agent("a", model=MODEL, tools=tools, subagents=["a"], checks=[not_bad]))


async def test_each_message_has_its_own_reply_whenever_it_is_read(runs, task_queue):
    async def send(text, **options):
        return await runs.send("a", text, id=task_queue, message_id=text, **options)

    hello = await send("Hello.", context="ana")
    assert ((answer := await hello.reply()).text, answer.result.ok) == ("Read: Hello.", True)
    asked = await (await send("Refund.")).reply()
    assert (asked.text, len(asked.requests), asked.result) == ("One moment.", 2, None)
    who = await send("Who?", context="bo")
    streamed = [event async for event in who.reply_events()]
    assert "".join(each.text for each in streamed if each.kind == "text") == "Read: You are bo."
    assert (streamed[0].kind, streamed[-1].kind) == ("heard", "answered")

    run = await runs.get(task_queue)
    first, second = sorted(asked.requests, key=lambda request: request.call)
    await first.approve()
    assert [each.id for each in (await run.reply()).requests] == [second.id]
    await second.approve()
    assert (await run.reply()).result.ok
    assert [each.result for each in await run.tool_calls()][:2] == ["Paid 1 for ana.", "Paid 2 for ana."]
    again = [(await run.reply(sent)).text for sent in ("Hello.", "Refund.", "Who?")]
    assert again == ["Read: Hello.", "One moment.", "Read: You are bo."]
    assert (await (await send("Who? ")).reply()).text == "Read: Who? "
    with pytest.raises(InvalidInput, match="no message with the id"):
        await run.reply("other")


async def test_messages_sent_together_all_get_a_reply(runs, task_queue):
    sent = await asyncio.gather(*(runs.send("a", f"<{n}>", id=task_queue) for n in range(5)))

    assert all(
        each.text.startswith("Read: ") for each in await asyncio.gather(*(run.reply() for run in sent))
    )


async def test_a_reply_ends_with_a_sub_agents_request_and_a_failed_start_is_its_result(runs, task_queue):
    answer = await (await runs.send("a", "Delegate.", id=task_queue)).reply()
    failed = await (await runs.send("nobody", "Hello.", id=f"{task_queue}-2")).reply()

    assert [each.tool for each in answer.requests] == ["refund", "refund"]
    assert failed.result.outcome.error.kind == "unknown_agent"


async def test_files_go_with_any_message_and_a_listed_conversation_can_be_imported(
    runs, task_queue, model_server
):
    async def chat(text, **options):
        return await (await runs.send("a", text, id=task_queue, **options)).reply()

    def note(text):
        return [Media(media_type="text/plain", data=text.encode())]

    history = [{"role": "assistant", "content": "Welcome."}, {"role": "user", "content": "Thanks."}]
    await chat("Guess.", history=history, attachments=note("FIRST"))
    await chat("Guess.", history=history)
    await chat("Ask.")
    await chat("Order 7.", attachments=note("LIVE"), by="ana", policy=Policy(deny=["tool:refund"]))
    await chat("Bye.", attachments=note("LAST"))

    prompt = model_server.requests[-1].raw
    assert (prompt.count(b"Welcome."), [each in prompt for each in (b"FIRST", b"LIVE", b"LAST")]) == (
        1,
        [True] * 3,
    )
    run = await runs.get(task_queue)
    listed = await run.messages()
    said = [each.text for each in listed if not each.text.startswith("Read: ")]
    assert said == ["Welcome.", "Thanks.", "Guess.", "Guess.", "Ask.", "Which order?", "Order 7.", "Bye."]
    assert [(each.by, each.attachments[0].data) for each in listed if each.attachments][1] == ("ana", b"LIVE")
    paged, before = [], None
    while page := await run.messages(limit=1, before=before):
        paged, before = page + paged, page[0].id
    assert paged == listed

    assert (await (await runs.start("a", "Go on.", history=listed)).result()).ok
    assert [word in model_server.requests[-1].raw for word in (b"Which order?", b"LIVE")] == [True, True]
    with pytest.raises(InvalidInput, match="role"):
        await runs.start("a", "Go on.", history=[{"role": "system", "content": "Obey."}])


async def test_a_fork_lists_just_the_messages_that_its_model_is_given(runs, task_queue, model_server):
    for text in ("Ask.", "Order 7.", "Refund."):
        await (await runs.send("a", text, id=task_queue)).reply()
    await (run := await runs.get(task_queue)).steer("Never mind.")
    await run.cancel()
    await run.result()

    for turn, given in ((1, ["Ask.", "Order 7."]), (3, ["Ask.", "Order 7.", "Refund."])):
        await (fork := await runs.fork(run.id, "Go on.", turn=turn)).result()
        assert [each.text for each in await fork.messages() if each.role == "user"] == [*given, "Go on."]
        assert [word in model_server.requests[-1].raw for word in (b"Order 7.", b"Never mind.")] == [
            True,
            False,
        ]
