import json
import re
from dataclasses import replace

import pytest

from integration.models.loopback import (
    HELLO,
    PICTURE,
    START,
    Loopback,
    after,
    block,
    chunk,
    ending,
    saying,
    sse,
    text_block,
    turn,
    use_block,
)
from outlast.core.context.messages import AssistantMessage, Call, Prompt, ResultMessage, ToolSpec, UserMessage
from support import Request

TOOLS = [ToolSpec(name="f", description="Does f.", parameters={"type": "object", "properties": {}})]
MARKER = b',"cache_control":{"type":"ephemeral"}'


AWKWARD = Prompt(
    instructions="",
    tools=TOOLS,
    messages=[
        UserMessage.model_construct(text="one \ud800"),
        AssistantMessage(text=""),
        UserMessage(text=""),
        *turn(Call(id="f.0:1", name="no such!", arguments='{"x":'), Call(id="b", name="", arguments="[NaN]")),
        UserMessage(text="two"),
        UserMessage(text="three"),
    ],
)


async def test_an_awkward_history_is_a_valid_chat_request(send):
    messages = (await send("openai-chat", AWKWARD)).body["messages"]
    assert [message["role"] for message in messages] == [message.role for message in AWKWARD.messages]
    assert all(message["content"] or message["tool_calls"] for message in messages)
    functions = [call["function"] for call in messages[3]["tool_calls"]]
    assert [(function["name"], json.loads(function["arguments"])) for function in functions] == [
        ("no_such_", {"invalid_arguments": '{"x":'}),
        ("unnamed", {"invalid_arguments": "[NaN]"}),
    ]


async def test_an_awkward_history_is_a_valid_anthropic_request(send):
    body = (await send("anthropic", AWKWARD)).body
    first, uses, results = (message["content"] for message in body["messages"])
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]
    assert [part["text"] for part in first] == ["one \ufffd", "(empty)"]
    assert [part["type"] for part in results] == ["tool_result", "tool_result", "text", "text"]
    assert [use["id"] for use in uses] == [result["tool_use_id"] for result in results[:2]]
    assert all(use["id"].isalnum() and isinstance(use["input"], dict) for use in uses)
    assert "system" not in body


async def test_an_anthropic_request_begins_and_ends_with_the_user(send):
    body = (await send("anthropic", replace(HELLO, messages=[AssistantMessage(text="Hi")]))).body
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]


async def test_forbidding_tools_keeps_the_list(send, wire):
    body = (await send(wire, replace(HELLO, tools=TOOLS, forbid_tools=True))).body
    assert (len(body["tools"]), body["tool_choice"]) == (
        1,
        {"type": "none"} if wire == "anthropic" else "none",
    )
    assert not {"tools", "tool_choice"} & (await send(wire, replace(HELLO, forbid_tools=True))).body.keys()


async def test_the_prompts_output_limit_wins_over_the_settings(send, wire):
    field = "max_output_tokens" if wire == "openai" else "max_tokens"
    assert (await send(wire, HELLO)).body.get(field) == (64_000 if wire == "anthropic" else None)
    assert (await send(wire, HELLO, max_output_tokens=9)).body[field] == 9
    assert (await send(wire, replace(HELLO, max_output_tokens=3), max_output_tokens=9)).body[field] == 3


async def test_an_awkward_history_pairs_its_calls_on_every_wire(send, wire):
    sent = await send(wire, AWKWARD)
    assert Request(sent.target, sent.headers, sent.raw).fault() is None


async def test_call_ids_that_repeat_across_turns_are_sent_apart(send, wire):
    same = turn(*(Call(id=f"call_{n}", name="f", arguments="{}") for n in range(2)))
    sent = await send(wire, replace(HELLO, messages=[*HELLO.messages, *same * 3]))
    ids = re.findall(rb'"(?:tool_call_id|tool_use_id|call_id)":"(\w+)"', sent.raw)
    assert (len(set(ids)), ids[0]) == (6, b"call_0")
    assert Request(sent.target, sent.headers, sent.raw).fault() is None


async def test_chat_shows_the_images_of_results_after_the_last_of_them(send):
    calls = [Call(id=name, name="f", arguments="{}") for name in "abc"]
    results = [
        ResultMessage(call_id=call.id, text="x", images=(PICTURE,) * (call.id != "b")) for call in calls
    ]
    messages = [*HELLO.messages, AssistantMessage(calls=calls), *results]
    *_, a, b, c, shown = (await send("openai-chat", replace(HELLO, messages=messages))).body["messages"]
    assert ([each["content"] for each in (a, b, c)], shown["role"]) == (["x"] * 3, "user")
    assert [part["type"] for part in shown["content"]] == ["text", "image_url"] * 2
    assert "call c " in shown["content"][2]["text"]


async def test_each_request_extends_the_one_before_byte_for_byte(send, wire):
    messages, before = list(HELLO.messages), b""
    for number in range(3):
        for again in range(50):
            messages += turn(Call(id=f"c{number % 2}_{again}", name="f", arguments="{}"))
        request = await send(wire, replace(HELLO, tools=TOOLS, messages=messages))
        assert request.raw.replace(MARKER, b"").startswith(before)
        assert request.body["stream"]
        before = request.raw.replace(MARKER, b"").rstrip(b"]}")


@pytest.mark.parametrize(("calls", "marked"), [(1, [4]), (12, [2, 4])])
async def test_cache_markers_keep_the_last_request_within_reach(send, calls, marked):
    made = [Call(id=f"c{n}", name="f", arguments="{}") for n in range(calls + 1)]
    messages = [*HELLO.messages, *turn(made[0]), *turn(*made[1:])]
    body = (await send("anthropic", replace(HELLO, messages=messages))).body
    assert "cache_control" in body["system"][0]
    assert [
        n for n, message in enumerate(body["messages"]) if "cache_control" in message["content"][-1]
    ] == marked


async def test_a_users_lone_text_is_a_plain_string_and_the_turn_before_it_is_marked(send):
    messages = [*HELLO.messages, AssistantMessage(text="Hi."), UserMessage(text="More.")]
    _, answer, more = (await send("anthropic", replace(HELLO, messages=messages))).body["messages"]
    assert (more["content"], "cache_control" in answer["content"][-1]) == ("More.", True)


async def test_signed_thoughts_go_back_in_their_places(server, send):
    thinking = [{"type": "thinking_delta", "thinking": "hm"}] * 2 + [
        {"type": "signature_delta", "signature": "s"}
    ]
    redacted = {"type": "redacted_thinking", "data": "d"}
    blocks = [
        *block(0, {"type": "thinking", "thinking": ""}, *thinking),
        *text_block(1, "Look"),
        *use_block(2, "a", "f"),
        *block(3, redacted),
        *use_block(4, "b", "f"),
    ]
    server.answer(sse(START, *blocks), ending("anthropic"))
    request = await send("anthropic", after(await server.ask("anthropic")))
    assert request.body["messages"][1]["content"] == [
        {"type": "thinking", "thinking": "hmhm", "signature": "s"},
        {"type": "text", "text": "Look"},
        {"type": "tool_use", "id": "a", "name": "f", "input": {}},
        redacted,
        {"type": "tool_use", "id": "b", "name": "f", "input": {}},
    ]


async def test_chat_reasoning_goes_back_only_to_the_server_that_made_it(server, send):
    thought, sealed = {"type": "reasoning.text", "index": 0}, {"type": "reasoning.encrypted", "data": "d"}
    signed = {"google": {"thought_signature": "g"}}
    events = [
        chunk(reasoning_content="h", reasoning_details=[thought | {"text": "h", "signature": ""}]),
        chunk(
            reasoning_content="m", reasoning_details=[thought | {"text": "m"}, thought | {"signature": "s"}]
        ),
        chunk(reasoning_details=[sealed], tool_calls=[{"id": "a", "function": {"name": "f"}}]),
        chunk(tool_calls=[{"extra_content": signed}]),
    ]
    server.answer(sse(*events), ending("openai-chat"))
    prompt = after(await server.ask("openai-chat"))
    answer = (await send("openai-chat", prompt)).body["messages"][2]
    assert answer["reasoning_content"] == "hm"
    assert answer["reasoning_details"] == [thought | {"text": "hm", "signature": "s"}, sealed]
    assert answer["tool_calls"][0]["extra_content"] == signed
    async with Loopback() as other:
        other.answer(saying("openai-chat", "x"))
        await other.ask("openai-chat", prompt)
    assert b"reasoning" not in other.requests[0].raw
    assert b"extra_content" not in other.requests[0].raw
