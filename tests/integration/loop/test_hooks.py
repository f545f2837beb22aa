"""Hooks guard and redact what enters and leaves a run, and hear of its ending."""

import io
import random
import re

import PIL.Image
import pytest
from temporalio.worker import Worker

from outlast import Agent, Blocked, Image, InvalidInput, Media, OutlastPlugin, Policy, ToolError, tool, ui
from outlast.activities.lifecycle.on_end import tell_ending
from outlast.core.protocol.inputs import RunInput
from outlast.core.protocol.signals import Steer
from outlast.executions import payload_of
from outlast.store.errors import StoreUnavailable
from outlast.toolkit import Intent, ask_user, wait
from support import MODEL, call, calls, eventually, kinds, next_request, reaches, say, turns

pytestmark = pytest.mark.usefixtures("patient_deciders")
CARD = "4111111111111111"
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
    return {
        "text": f"Card {CARD}.",
        "file": Media(media_type="text/plain", data=CARD.encode()),
        "untyped": Media(media_type="application/octet-stream", data=CARD.encode()),
        "latin": Media(media_type="text/csv", data=f"Café,{CARD}".encode("latin-1")),
    }[how]


def stored(runs):
    """The log of a SQLite store has every page that was ever written."""
    return b"".join(
        path.read_bytes() for file in runs.store.database.files for path in file.parent.glob("store.db*")
    )


async def media_of(runs, run, result):
    return (await runs.store.whole_result(run.id, result.seq)).media


async def in_history(runs, run):
    """Temporal's history of the run, and all that the references in it lead to."""
    history = await runs.client.get_workflow_handle(run.id).fetch_history()
    found = [event.SerializeToString() for event in history.events]
    for event in history.events:
        started = event.workflow_execution_started_event_attributes
        given = (
            started.input
            if started.input.payloads
            else event.workflow_execution_signaled_event_attributes.input
        )
        payload = await payload_of(runs.client, run.id, given)
        found.append(repr(await runs.store.unpack(run.id, payload)).encode())
    return b"".join(found)


async def test_what_hooks_remove_is_never_stored_or_shown_to_the_model(serve, model_server, task_queue):
    looks = calls(*(call("look", how=how) for how in ("text", "file", "untyped", "latin", "fail")))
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
    await runs.client.get_workflow_handle(run.id).signal("steer", {"txet": CARD[::-1]})
    assert (await request.answer("forbidden")).reason == "Not for None."
    await request.answer(CARD)
    await next_request(run)
    await runs.send("a", CARD, id=run.id, attachments=[file, Image(data=LARGE_PNG)])

    assert (await run.result()).ok
    assert len(model_server.requests[-1].images) == 1
    assert "Pay with [card]." in [each.text for each in await run.messages()]
    assert model_server.requests[-1].tool_results[0] == "Card [card]."
    assert not any(
        CARD.encode() in each
        for each in (stored(runs), await in_history(runs, run), *(each.raw for each in model_server.requests))
    )
    assert CARD[::-1].encode() not in stored(runs)
    files = [
        file.data for each in await kinds(runs, run, "result") for file in await media_of(runs, run, each)
    ]
    assert sorted(files) == ["Caf\ufffd,[card]".encode(), b"[card]", b"[card]"]


@pytest.mark.parametrize("hooked", ["a", "b"])
async def test_a_sub_agents_question_and_its_answer_pass_its_own_hooks_or_its_parents(
    serve, model_server, hooked
):
    model_server.respond = lambda asked: turns(
        call("b", task="Ask.") if asked.task == "Go." else call("ask_user", question=f"{CARD}?"), say("Done.")
    )(asked)
    hooks = [Redact(), Output()]
    below = Agent("b", model=MODEL, tools=[ask_user()], hooks=hooks * (hooked == "b"))
    runs = await serve(Agent("a", model=MODEL, subagents=[below], hooks=hooks * (hooked == "a")))
    run = await runs.start("a", "Go.")
    request = await next_request(run)
    assert (await run.decide(request.id, "answer", text=CARD)).accepted

    assert ((await run.result()).ok, request.text) == (True, "[card]?")
    assert model_server.requests[2].tool_results == ["[card]"]
    assert CARD.encode() not in stored(runs) + await in_history(runs, run)


async def test_hooks_see_every_other_way_in_and_follow_a_hand_off_into_sub_agents(serve, model_server):
    def intent(ctx, to):
        if not to:
            raise ToolError(f"Only {CARD} is on file.")
        return Intent(preview=lambda: f"Charges {CARD}.")

    @tool
    async def pay(to: str) -> None: ...

    async def balanced(ctx):
        await ctx.ask_model("Review.", f"Review {CARD}.")
        assert ctx.text == "Mended.", f"{CARD} is overdrawn."
        return True

    paying = calls(call("pay", to=""), call("pay", to="ana"))
    steps = (call("transfer_to_b"), call("c", task="Look."), paying, call("wait", seconds=600))
    model_server.respond = lambda asked: (
        turns(call("look", how="text"), say("It is 5555555555554444."))
        if asked.task == "Look."
        else turns(*steps, say("Done."), say("Mended."))
    )(asked)
    below = Agent("c", model=MODEL, tools=[look])
    tools = [pay.replace(intent=intent, instructions=f"Prefer {CARD}."), wait()]
    taking_over = Agent("b", model=MODEL, tools=tools, subagents=[below], checks=[balanced])
    runs = await serve(Agent("a", model=MODEL, handoffs=[taking_over], hooks=Redact()))
    run = await runs.start("a", "Go.")
    request = await next_request(run)
    edit = await request.approve(arguments={"to": CARD})
    await request.deny(f"Not {CARD}.")
    await reaches(runs, run, "sleep")
    await run.pause(reason="forbidden")
    await run.wake(reason=f"Got {CARD}.")
    await run.unpause(reason=CARD)

    assert (await run.result()).ok
    assert (request.preview, edit.accepted, "would change this edit" in edit.reason) == (
        "Charges [card].",
        False,
        True,
    )
    assert [each.reason for each in await kinds(runs, run, "pause")] == ["[removed]"]
    sent = b"".join(each.raw for each in model_server.requests)
    for word in ("Card", "It is", "Prefer", "Only", "Not", "Got", "Review"):
        assert f"{word} [card]".encode() in sent
    assert b"[card] is overdrawn." in sent
    assert CARD.encode() not in sent + stored(runs) + await in_history(runs, run)


async def test_a_message_is_unreadable_while_it_waits_and_is_screened_once(serve, model_server, task_queue):
    class Once(Redact):
        def on_input(self, ctx, text):
            return f"<{super().on_input(ctx, text)}>"

    agent = Agent("a", model=MODEL, hooks=Once())
    runs = await serve(agent, Agent("plain", model=MODEL))
    runs.task_queue, served = f"{task_queue}-later", runs.task_queue
    waiting = [await runs.send(name, CARD, id=f"{task_queue}-{name}") for name in ("a", "never served")]
    await waiting[0].steer(CARD)
    assert [each.task for each in await runs.with_tasks(await runs.list(), whole=True)] == ["", ""]
    for run in waiting:
        history = await runs.client.get_workflow_handle(run.id).fetch_history()
        assert not any(CARD.encode() in event.SerializeToString() for event in history.events)
    plain = await runs.send("plain", "Hello.", id=f"{task_queue}-plain")
    assert ((await plain.info()).task, b"$seal" in await in_history(runs, plain)) == ("Hello.", False)

    runs.task_queue = served
    lost = await runs.send(Agent("lost", model=MODEL, hooks=Once()), CARD, id=f"{task_queue}-lost")
    for _ in range(2):
        run = await runs.send("a", f"{CARD} {'x' * 70_000}", id=task_queue)
        assert (await run.result()).ok

    assert (await lost.result()).outcome.error.kind == "unknown_agent"
    assert model_server.requests[-1].last_text.startswith("<[card] x")
    assert CARD.encode() not in stored(runs) + await in_history(runs, run) + await in_history(runs, lost)


async def test_a_worker_says_which_agents_screen_and_without_the_store_nothing_goes_unsealed(
    client, task_queue, store_url, migrated, monkeypatch
):
    plugin = OutlastPlugin(
        Agent("a", model=MODEL, handoffs=[Agent("b", model=MODEL, hooks=Redact())]), store=store_url
    )
    store, steer = plugin.store, Steer(text=CARD)

    async def down(*_):
        raise StoreUnavailable(None, None, OSError())

    await store.announce({"a": False})
    await store.enqueue("r", RunInput(agent="a", task="Go."), task_queue)
    assert await store.pack("r", steer) == {"text": CARD}
    with monkeypatch.context() as patched:
        patched.setattr(store.database, "read", down)
        assert await store.pack("r", steer) == {"text": CARD}

    async with Worker(client, task_queue=task_queue, plugins=[plugin]):
        await eventually(lambda: store.screens("r"))
    await store.announce({"a": False})
    sealed = await store.pack("r", steer)
    assert (await store.unpack("r", sealed)).value == {"text": CARD}
    with pytest.raises(InvalidInput, match="does not fit"):
        await store.unpack("r", {**sealed, "$seal": "00" * 32})
    monkeypatch.setattr(store.database, "read", down)
    with pytest.raises(StoreUnavailable):
        await store.pack("r", steer)
    store.close()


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
    assert (await run.messages())[-1].text == "Yes."
    assert "Not for" not in "".join([each.decode() async for each in ui.vercel(run)])
    assert CARD.encode() not in stored(runs)


async def test_blocked_input_ends_the_segment_with_no_model_call_and_the_chat_can_go_on(
    serve, model_server, task_queue
):
    model_server.respond = lambda asked: (
        call("ask_user", question="?") if asked.last_text == "Ask." else say("Hi.")
    )
    runs = await serve(Agent("a", model=MODEL, tools=[ask_user()], hooks=[Redact()]))

    history = [{"role": "user", "text": f"My card is {CARD}."}]
    answers = [
        await (await runs.send("a", text, id=task_queue, context="ana", history=history)).reply()
        for text in ("forbidden", "Ask.", "forbidden", "Hello.")
    ]

    endings = [each.result and (each.result.stats.stop_cause, each.result.stats.refusal) for each in answers]
    assert endings == [("refused", "Not for ana."), None, ("refused", "Not for ana."), ("completed", None)]
    assert (model_server.count, b"forbidden" in stored(runs)) == (2, False)
    assert (b"My card is [card]." in model_server.requests[0].raw, CARD.encode() in stored(runs)) == (
        True,
        False,
    )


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


async def test_on_end_gets_the_context_that_its_segment_ended_with(serve, model_server, task_queue):
    heard = set()

    class Account:
        def on_end(self, ctx, result):
            heard.add((ctx.context, result.text))

    model_server.respond = lambda asked: say(asked.last_text)
    runs = await serve(agent := Agent("a", model=MODEL, hooks=[Account()]))
    for user in ("first", "second"):
        await (await runs.send("a", user, id=task_queue, context=user)).result()
    heard.clear()
    # As when the watch of the first segment comes late.
    await tell_ending(OutlastPlugin(agent, store=runs.store)._worker, task_queue, 1, 1)

    assert heard - {("second", "second")} == {("first", "first")}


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
