import json

import pytest

from integration.models.loopback import START, chunk, ending, opening, said, saying, sse, use_block, used
from outlast.core.spending.usage import Usage

CHAT = "openai-chat"


def piece(index=None, id=None, name=None, arguments=None):
    return chunk(tool_calls=[{"index": index, "id": id, "function": {"name": name, "arguments": arguments}}])


async def test_text_and_usage_are_reported_as_they_arrive(server, wire):
    server.answer(saying(wire, "Hel", "lo"))
    reply = await server.ask(wire)
    assert (server.heard.begun, server.heard.deltas, reply.stop) == (1, ["Hel", "lo"], "end")
    assert reply.usage == server.heard.usages[-1] == Usage(input_tokens=10, output_tokens=5)


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
async def test_a_stream_sent_byte_by_byte_splits_only_at_real_line_ends(server, wire, newline):
    text = "a\u2028b\u2029c\x85é😀"
    data = b"\xef\xbb\xbf" + (opening(wire, text) + b": busy\n\n" + ending(wire)).replace(b"\n", newline)
    server.answer(*(data[at : at + 1] for at in range(len(data))))
    assert (await server.ask(wire)).text == text


async def test_a_split_surrogate_pair_survives_and_lone_halves_do_not(server, wire):
    server.answer(saying(wire, "a\ud83d", "\ude00b\udc00", "\ud83d"))
    assert (await server.ask(wire)).text == "a😀b\ufffd\ufffd"


@pytest.mark.parametrize(
    ("wire", "reason", "stop"),
    [
        (CHAT, "length", "max_tokens"),
        (CHAT, "content_filter", "refusal"),
        (CHAT, "tool_calls", "end"),
        ("openai", "max_output_tokens", "max_tokens"),
        ("openai", "content_filter", "refusal"),
        ("anthropic", "max_tokens", "max_tokens"),
        ("anthropic", "model_context_window_exceeded", "max_tokens"),
        ("anthropic", "refusal", "refusal"),
    ],
)
async def test_stop_reasons_are_translated_and_kept(server, wire, reason, stop):
    server.answer(opening(wire, "x"), ending(wire, reason))
    reply = await server.ask(wire)
    assert (reply.stop, reply.stop_reason) == (stop, reason)


async def test_a_refusal_has_its_words_and_no_calls(server):
    server.answer(sse(chunk(refusal="I can"), chunk(refusal="not."), piece(0, "a", "f", "{}")), ending(CHAT))
    reply = await server.ask(CHAT)
    assert (reply.stop, reply.refusal, reply.calls) == ("refusal", "I cannot.", ())


async def test_calls_that_were_cut_off_are_not_a_tool_use(server):
    server.answer(sse(piece(0, "a", "f", '{"x":')), ending(CHAT, "length"))
    reply = await server.ask(CHAT)
    assert (reply.stop, reply.calls[0].arguments) == ("max_tokens", '{"x":')


PARALLEL = {
    "interleaved": [piece(0, "a", "f", '{"x"'), piece(1, "b", "g"), piece(0, arguments=": 1}")],
    "all at index 0": [piece(0, "a", "f", '{"x": 1}'), piece(0, "b", "g", "")],
    "no index or id": [piece(None, "", "f", '{"x"'), piece(arguments=": 1}"), piece(None, "", "g", "null")],
    "one id twice": [piece(0, "a", "f", {"x": 1}), piece(1, "a", "g", {})],
    "id and name repeated": [piece(0, "a", "f", '{"x"'), piece(0, "a", "f", ": 1}"), piece(1, "b", "g")],
    "anthropic": [START, *use_block(0, "a", "f", "", '{"x"', ": 1}"), *use_block(1, "b", "g", "")],
}


@pytest.mark.parametrize("style", PARALLEL)
async def test_parallel_calls_come_apart_with_ids_of_their_own(server, style):
    wire = "anthropic" if style == "anthropic" else CHAT
    server.answer(sse(*PARALLEL[style]), ending(wire))
    reply = await server.ask(wire)
    assert [(call.name, json.loads(call.arguments)) for call in reply.calls] == [("f", {"x": 1}), ("g", {})]
    assert len({call.id for call in reply.calls} - {""}) == 2
    assert reply.stop == "tool_use"


async def test_calls_are_scrubbed_of_lone_surrogates(server):
    server.answer(
        sse(piece(0, "a\ud800", "f\ud800", "\ud83d"), piece(0, arguments="\ude00\ud800")), ending(CHAT)
    )
    (call,) = (await server.ask(CHAT)).calls
    assert (call.id, call.name, call.arguments) == ("a\ufffd", "f\ufffd", "😀\ufffd")


@pytest.mark.parametrize(
    ("last", "then"), [(sse(chunk("stop")), "end"), (sse(chunk("stop")), "drop"), (b"data: [DONE]", "end")]
)
async def test_a_finish_reason_or_a_terminator_is_enough(server, last, then):
    server.answer(opening(CHAT, "x"), last, then=then)
    reply = await server.ask(CHAT)
    assert (reply.text, reply.usage) == ("x", None)


async def test_a_server_that_stays_open_after_the_end_does_not_hold_the_reply(server, wire):
    server.answer(saying(wire, "x"), then="hang")
    assert (await server.ask(wire)).text == "x"


WHOLE = {
    "openai": {"output": [said("Hi"), used("a")]},
    CHAT: {
        "choices": [{"message": {"content": "Hi", "tool_calls": [{"id": "a", "function": {"name": "f"}}]}}]
    },
    "anthropic": {"content": [{"type": "text", "text": "Hi"}, {"type": "tool_use", "id": "a", "name": "f"}]},
}


async def test_plain_json_in_place_of_a_stream_is_understood(server, wire):
    server.answer(json.dumps(WHOLE[wire]).encode(), headers={"content-type": "application/json"})
    reply = await server.ask(wire)
    assert (reply.text, reply.calls[0].id, reply.stop, server.heard.begun) == ("Hi", "a", "tool_use", 1)
