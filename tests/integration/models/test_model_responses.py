"""What only the Responses wire has."""

import json

import pytest

from integration.models.loopback import HELLO, Loopback, after, done, ending, opening, said, saying, sse, used
from outlast.models import AssistantMessage, ModelError, Prompt

THOUGHT = {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "whole"}


async def replayed(server, *events):
    server.answer(sse(*events), ending("openai"))
    prompt = after(await server.ask("openai"))
    await server.ask("openai", prompt)
    return prompt, server.requests[-1].body["input"][1:]


async def test_reasoning_and_phases_go_back_in_order_and_only_to_their_server(server):
    second = THOUGHT | {"id": "rs_2"}
    prompt, items = await replayed(
        server,
        {"type": "response.output_item.added", "item": THOUGHT | {"encrypted_content": "wh"}},
        *done(THOUGHT | {"status": None}, said("One.", id="m1", phase="commentary")),
        *done(said("Two.", id="m2", phase="final_answer"), second, used("a", id="fc_1"), THOUGHT),
    )
    assert [item.get("id") for item in items] == ["rs_1", "m1", "m2", "rs_2", "fc_1", None]
    assert (items[0], items[4]["call_id"], items[5]["call_id"]) == (THOUGHT, "a", "a")
    assert [(item["content"][0]["text"], item["phase"]) for item in items[1:3]] == [
        ("One.", "commentary"),
        ("Two.", "final_answer"),
    ]
    assert server.requests[-1].body["store"] is False
    async with Loopback() as other:
        other.answer(saying("openai", "x"))
        await other.ask("openai", prompt)
    assert other.requests[0].body["input"][1] == {
        "type": "message",
        "role": "assistant",
        "content": "One.Two.",
    }
    assert b"fc_1" not in other.requests[0].raw


async def test_reasoning_that_was_not_handed_over_is_left_out_with_the_ids_tied_to_it(server):
    _, items = await replayed(
        server,
        *done(
            {"type": "reasoning", "id": "rs_1"}, said("Hm", id="m", phase="commentary"), used("a", id="fc")
        ),
    )
    assert [(item.get("id"), item.get("phase")) for item in items] == [
        (None, "commentary"),
        (None, None),
        (None, None),
    ]


async def test_a_lone_task_goes_as_a_plain_string(send):
    assert (await send("openai", HELLO)).body["input"] == "Hello"


async def test_no_text_stands_between_a_call_and_its_output(server):
    _, items = await replayed(server, *done(used("a"), said("Late")))
    assert [item["type"] for item in items] == ["message", "function_call", "function_call_output"]


async def test_reasoning_is_dropped_with_the_text_that_followed_it(server):
    prompt, _ = await replayed(server, *done(THOUGHT, said("Long", id="m")))
    thinned = AssistantMessage(echo=prompt.messages[1].echo)
    await server.ask("openai", Prompt(instructions="", messages=[*HELLO.messages, thinned]))
    assert b"rs_1" not in server.requests[-1].raw


async def test_items_that_only_the_last_event_has_are_read_once(server):
    last = {"type": "response.completed", "response": {"output": [said("Hello"), used("a")]}}
    server.answer(opening("openai", "Hel"), sse(last))
    reply = await server.ask("openai")
    assert (reply.text, [call.id for call in reply.calls]) == ("Hello", ["a"])


async def test_a_refusal_has_its_words_and_no_calls(server):
    refusal = {"type": "message", "content": [{"type": "refusal", "refusal": "No."}]}
    server.answer(sse(*done(refusal, used("a"))), ending("openai"))
    reply = await server.ask("openai")
    assert (reply.stop, reply.refusal, reply.calls) == ("refusal", "No.", ())


async def test_a_reply_that_used_the_whole_limit_was_cut_off(server):
    server.answer(saying("openai", "x"))
    assert (await server.ask("openai", max_output_tokens=5)).stop == "max_tokens"


def failed(code):
    return {"type": "response.failed", "response": {"error": {"code": code, "message": "no"}}}


@pytest.mark.parametrize(
    ("event", "kind"),
    [
        (failed("server_error"), "server"),
        (failed("server_is_overloaded"), "overloaded"),
        (failed("context_length_exceeded"), "context_overflow"),
        (failed("insufficient_quota"), "billing"),
        (failed("invalid_prompt"), "bad_request"),
        ({"type": "error", "code": "rate_limit_exceeded", "message": "slow"}, "rate_limit"),
        ({"type": "response.output_item.added", "item": used("never finished")}, "server"),
    ],
)
async def test_a_failure_midway_has_its_kind(server, event, kind):
    server.answer(opening("openai", "half"), sse(event), ending("openai"))
    with pytest.raises(ModelError) as caught:
        await server.ask("openai")
    assert caught.value.kind == kind


async def test_a_reply_that_is_only_queued_is_no_reply(server):
    server.answer(json.dumps({"status": "queued", "output": []}).encode())
    with pytest.raises(ModelError, match="queued"):
        await server.ask("openai")
