"""Several calls under one id."""

import pytest

from integration.models.loopback import START, after, block, chunk, done, ending, sse, use_block, used

ONE, SPACED, OTHER = '{"a":1,"b":2}', '{ "b": 2, "a": 1 }', '{"a":true,"b":2}'


def piece(arguments, index=0, call_id="c", name="f", **more):
    function = {"name": name, "arguments": arguments}
    return chunk(tool_calls=[{"index": index, "id": call_id, "function": function, **more}])


def in_pieces(text):
    return [piece(""), *(piece(half, call_id=None, name=None) for half in (text[:5], text[5:]))]


STYLES = {
    "openai-chat by index": lambda texts: [piece(text, n) for n, text in enumerate(texts)],
    "openai-chat at one index": lambda texts: [piece(text) for text in texts],
    "openai-chat at one index in pieces": lambda texts: [each for text in texts for each in in_pieces(text)],
    "openai-chat at one index without ids": lambda texts: [piece(text, call_id="") for text in texts],
    "openai-chat at no index": lambda texts: [piece(text, None) for text in texts],
    "anthropic": lambda texts: [
        START,
        *(e for n, text in enumerate(texts) for e in use_block(n, "c", "f", text)),
    ],
    "openai": lambda texts: done(*(used("c", arguments=text) for text in texts)),
}


@pytest.mark.parametrize("style", STYLES)
async def test_a_repeat_is_one_call_and_a_different_call_is_another(server, style):
    wire = style.split()[0]
    server.answer(sse(*STYLES[style]([ONE, SPACED, OTHER, OTHER])), ending(wire))
    first, second = (await server.ask(wire)).calls
    assert (first.arguments, second.arguments, first.id == second.id) == (ONE, OTHER, False)


async def test_braces_in_a_text_do_not_start_a_call(server):
    server.answer(sse(piece('{"a":"{x}'), piece('{y}"}')), ending("openai-chat"))
    assert [call.arguments for call in (await server.ask("openai-chat")).calls] == ['{"a":"{x}{y}"}']


async def test_echoes_stay_with_the_calls_that_remain(server, send):
    texts = [ONE, ONE, OTHER]
    server.answer(sse(*(piece(t, n, extra_content={"n": n}) for n, t in enumerate(texts))), ending("gemini"))
    calls = (await send("gemini", after(await server.ask("gemini")))).body["messages"][2]["tool_calls"]
    assert [call["extra_content"] for call in calls] == [{"n": 0}, {"n": 2}]

    items = [used("c", arguments=text, id=f"fc{n}") for n, text in enumerate(texts)]
    server.answer(
        sse(*done({"type": "reasoning", "id": "r", "encrypted_content": "e"}, *items)), ending("openai")
    )
    sent = (await send("openai", after(await server.ask("openai")))).body["input"]
    assert [item["id"] for item in sent[1:4]] == ["r", "fc0", "fc2"]

    uses = [use_block(n, "c", "f", text) for n, text in enumerate(texts)]
    thought = block(9, {"type": "redacted_thinking", "data": "d"})
    server.answer(sse(START, *uses[0], *uses[1], *thought, *uses[2]), ending("anthropic"))
    content = (await send("anthropic", after(await server.ask("anthropic")))).body["messages"][1]["content"]
    assert [part["type"] for part in content] == ["tool_use", "redacted_thinking", "tool_use"]
