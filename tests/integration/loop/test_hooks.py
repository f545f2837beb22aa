"""Hooks guard and redact what enters and leaves a run, and hear of its ending."""

import io
import random
import re

import PIL.Image
import pytest

from outlast import Agent, Blocked, Image, InvalidInput, Media, Policy, ToolError, tool
from outlast.toolkit import ask_user
from support import MODEL, call, calls, eventually, kinds, next_request, say, turns

pytestmark = pytest.mark.usefixtures("patient_deciders")
CARD = "4242424242424242"
PIL.Image.frombytes("L", (300, 300), random.Random(1).randbytes(90_000)).save(_png := io.BytesIO(), "PNG")
LARGE_PNG = _png.getvalue()


class Redact:
    def on_input(self, ctx, text):
        if "forbidden" in text:
            raise Blocked(f"Not for {ctx.context}.")
        return re.sub(r"\d{16}", "[card]", text)

    async def on_result(self, ctx, call, text):
        return self.on_input(ctx, text)


class Output:
    def on_output(self, ctx, text):
        return Redact().on_input(ctx, text)


@tool(read_only=True)
async def look(how: str):
    if how == "fail":
        raise ToolError(f"No card {CARD}.")
    return {"text": f"Card {CARD}.", "file": Media(media_type="text/plain", data=CARD.encode())}[how]


def stored(runs):
    """The log of a SQLite store has every page that was ever written."""
    return b"".join(
        path.read_bytes() for file in runs.store.database.files for path in file.parent.glob("store.db*")
    )


async def test_what_hooks_remove_is_never_stored_or_shown_to_the_model(serve, model_server, task_queue):
    looks = calls(*(call("look", how=how) for how in ("text", "file", "fail")))
    replies = (
        say("Earlier."),
        looks,
        call("ask_user", question="?"),
        call("ask_user", question="??"),
        call("b", task="Go."),
    )
    model_server.respond = lambda asked: (
        turns(call("look", how="text"), say("Seen."))
        if asked.task == "Go."
        else turns(*replies, say("Done."))
    )(asked)
    helper = Agent("b", model=MODEL, tools=[look])
    runs = await serve(
        Agent("a", model=MODEL, tools=[look, ask_user()], subagents=[helper], hooks=[Redact()])
    )
    file = Media(media_type="text/plain", data=CARD.encode(), name=f"{CARD}.txt")
    history = [{"role": "assistant", "text": CARD}]

    run = await runs.send("a", f"Pay with {CARD}.", id=task_queue, attachments=[file], history=history)
    request = await next_request(run)
    await run.steer(CARD)
    await runs.client.get_workflow_handle(run.id).signal("steer", {"txet": CARD})
    assert (await request.answer("forbidden")).reason == "Not for None."
    await request.answer(CARD)
    await next_request(run)
    await runs.send("a", CARD, id=run.id, attachments=[file, Image(data=LARGE_PNG)])

    assert (await run.result()).ok
    assert len(model_server.requests[-1].images) == 1
    assert "Pay with [card]." in [each.text for each in await run.messages()]
    assert model_server.requests[-1].tool_results[0] == "Card [card]."
    assert not any(
        CARD.encode() in each for each in (stored(runs), *(each.raw for each in model_server.requests))
    )


async def test_an_answer_to_a_sub_agent_passes_its_parents_hook(serve, model_server):
    model_server.respond = lambda asked: turns(
        call("b", task="Ask.") if asked.task == "Go." else call("ask_user", question="?"), say("Done.")
    )(asked)
    runs = await serve(
        Agent("a", model=MODEL, subagents=[Agent("b", model=MODEL, tools=[ask_user()])], hooks=Redact())
    )
    run = await runs.start("a", "Go.")
    await (await next_request(run)).answer(CARD)

    assert (await run.result()).ok
    assert (model_server.requests[2].tool_results, CARD.encode() in stored(runs)) == (["[card]"], False)


async def test_hooks_see_reasons_and_checks_and_follow_a_hand_off_into_sub_agents(serve, model_server):
    @tool
    async def pay() -> None: ...

    def balanced(ctx):
        assert ctx.text == "Mended.", f"{CARD} is overdrawn."
        return True

    model_server.respond = lambda asked: (
        turns(call("look", how="text"), say("Seen."))
        if asked.task == "Look."
        else turns(call("transfer_to_b"), call("c", task="Look."), call("pay"), say("Done."), say("Mended."))
    )(asked)
    below = Agent("c", model=MODEL, tools=[look])
    taking_over = Agent("b", model=MODEL, tools=[pay], subagents=[below], checks=[balanced])
    runs = await serve(Agent("a", model=MODEL, handoffs=[taking_over], hooks=Redact()))
    run = await runs.start("a", "Go.")
    await (await next_request(run)).deny(f"Not {CARD}.")

    assert (await run.result()).ok
    sent = b"".join(each.raw for each in model_server.requests)
    assert all(text in sent for text in (b"Card [card].", b"Not [card].", b"[card] is overdrawn."))
    assert CARD.encode() not in sent + stored(runs)


async def test_a_long_message_that_came_through_the_store_is_left_there_redacted(serve, task_queue):
    runs = await serve(Agent("a", model=MODEL, hooks=Redact()))
    for _ in range(2):
        assert (await (await runs.send("a", f"{CARD} {'x' * 70_000}", id=task_queue)).result()).ok
    await runs.store.wipe_free_space()

    assert CARD.encode() not in stored(runs)


async def test_no_output_streams_before_it_has_passed_and_blocked_output_is_a_refusal(serve, model_server):
    question = calls(call("ask_user", question=f"Is it {CARD}?"), text=f"I see {CARD}.")
    model_server.respond = lambda asked: say(f"forbidden {CARD}") if asked.turn else question
    runs = await serve(Agent("a", model=MODEL, tools=[ask_user()], hooks=[Output()]))
    run = await runs.start("a", "Go.", context="ana")

    streamed = "".join([each.text async for each in run.reply_events() if each.kind == "text"])
    request = await next_request(run)
    await request.answer("Yes.")
    result = await run.result()

    assert (streamed, request.text) == ("I see [card].", "Is it [card]?")
    assert (result.ok, result.text, result.stats.stop_cause) == (False, "", "refused")
    assert (result.stats.refusal, result.stats.cost_usd > 0) == ("Not for ana.", True)
    assert CARD.encode() not in stored(runs)


async def test_blocked_input_ends_the_segment_with_no_model_call_and_the_chat_can_go_on(
    serve, model_server, task_queue
):
    model_server.respond = lambda asked: (
        call("ask_user", question="?") if asked.last_text == "Ask." else say("Hi.")
    )
    runs = await serve(Agent("a", model=MODEL, tools=[ask_user()], hooks=[Redact()]))

    answers = [
        await (await runs.send("a", text, id=task_queue, context="ana")).reply()
        for text in ("forbidden", "Ask.", "forbidden", "Hello.")
    ]

    endings = [each.result and (each.result.stats.stop_cause, each.result.stats.refusal) for each in answers]
    assert endings == [("refused", "Not for ana."), None, ("refused", "Not for ana."), ("completed", None)]
    assert (model_server.count, b"forbidden" in stored(runs)) == (2, False)


async def test_a_hook_that_blocks_raises_or_returns_nothing_lets_nothing_through(serve, model_server):
    paid = []

    @tool
    async def pay(cents: int) -> str:
        paid.append(cents)
        return CARD

    class Guard:
        def on_call(self, ctx, call):
            if 100 // call.arguments["cents"] < 1:
                raise Blocked("Too much.")

        def on_result(self, ctx, call, text):
            if call.arguments["cents"] == 1:
                raise KeyError(text)

    model_server.respond = turns(calls(*(call("pay", cents=cents) for cents in (500, 0, 1, 2))), say("Done."))
    runs = await serve(
        Agent("a", model=MODEL, tools=[pay], hooks=[Guard()], policy=Policy(allow=["tool:pay"]))
    )
    run = await runs.start("a", "Go.")
    await run.result()

    withheld = "The call worked, and its result is withheld: The hook Guard.on_result"
    assert paid == [1, 2]
    assert [(each.status, each.result) for each in await run.tool_calls()] == [
        ("error", "Not run: Too much."),
        ("error", "Not run: The hook Guard.on_call raised ZeroDivisionError."),
        ("ok", f"{withheld} raised KeyError."),
        ("ok", f"{withheld} must return the text to use."),
    ]


async def test_on_end_is_tried_again_and_hears_of_a_terminated_run(serve, model_server):
    heard = []

    class Account:
        def on_end(self, ctx, result):
            heard.append((ctx.run_id, ctx.idempotency_key, result.outcome.kind))
            assert len(heard) > 1, "The ledger is down."

    model_server.respond = lambda asked: (
        call("ask_user", question="?") if asked.task == "Ask." else say("Hi.")
    )
    runs = await serve(Agent("a", model=MODEL, tools=[ask_user()], hooks=[Account()]))
    done = await runs.start("a", "Go.")
    assert (await done.result()).ok
    await next_request(cut := await runs.start("a", "Ask."))
    handle = runs.client.get_workflow_handle(cut.id)

    async def watched():
        return any(each.run_id for each in (await handle.describe()).raw_description.pending_children)

    await eventually(watched)
    await handle.terminate()

    await eventually(lambda: len(heard) == 3)
    assert (heard[0] == heard[1], heard[0][::2], heard[2][::2]) == (
        True,
        (done.id, "done"),
        (cut.id, "failed"),
    )
    assert len(await kinds(runs, done, "ended")) == 1


@pytest.mark.parametrize(
    ("hook", "why"),
    [
        (Redact, "with brackets"),
        (len, "none of the methods"),
        (type("Typo", (), {"on_inputs": lambda *_: ""})(), 'Did you mean "on_input"'),
    ],
)
def test_a_hook_that_would_never_run_is_refused(hook, why):
    with pytest.raises(InvalidInput, match=why):
        Agent("a", model=MODEL, hooks=[hook])
