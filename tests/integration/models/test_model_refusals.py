"""A request that is refused for its form is mended, and the server's rule is remembered."""

from dataclasses import replace

import pytest

from integration.models.loopback import (
    HELLO,
    START,
    after,
    block,
    chunk,
    ending,
    opening,
    saying,
    sse,
    text_block,
)
from outlast.models import ModelError, ToolSpec

CHAT = "openai-chat"
LONG = replace(HELLO, max_output_tokens=128_000)


def limits(server):
    return [request.body.get("max_tokens") for request in server.requests]


def over(most, status, message):
    def refuse(request):
        limit = request.body["max_tokens"]
        return (status, message.format(limit=limit, total=limit + 5000)) if limit > most else None

    return refuse


@pytest.mark.parametrize(
    "message",
    [
        "max_tokens: {limit} > 8192, which is the maximum allowed number of output tokens for m",
        "max_tokens is too large: {limit}. This model supports at most 8192 completion tokens",
        "Invalid 'max_output_tokens': integer above maximum value. Expected a value <= 8192, but got {limit}",
        "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens`",
        "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]",
        "maxOutputTokens is {limit} but the supported range is from 1 (inclusive) to 8193 (exclusive)",
    ],
)
async def test_a_stated_maximum_is_used_and_remembered(server, send, message):
    server.refuse = over(8192, 400, message)
    await send(CHAT, LONG)
    await send(CHAT, LONG)
    assert (limits(server), server.heard.begun) == ([128_000, 8192, 8192], 1)
    assert (server.model(CHAT).max_output_tokens, server.model(CHAT, "n").max_output_tokens) == (8192, None)


ROOMS = [
    (400, "maximum context length is 32000 tokens. However, you requested {total} tokens"),
    (
        400,
        "'max_tokens' is too large: {limit}. This model's maximum context length is 32000 tokens and "
        "your request has 5000 input tokens",
    ),
    (400, "input length and `max_tokens` exceed context limit: 5000 + {limit} > 32000"),
    (413, "Request too large for model `m` on tokens per minute (TPM): Limit 32000, Requested {total}"),
]


@pytest.mark.parametrize(("status", "message"), ROOMS)
async def test_a_limit_that_overfills_the_window_gives_way_to_the_prompt(server, send, status, message):
    server.refuse = over(27_000, status, message)
    for _ in range(2):
        await send(CHAT, replace(LONG, instructions="word" * 5000))
    assert limits(server)[:2] == [128_000, 27_000]
    assert [20_000 < limit <= 27_000 for limit in limits(server)[2:]] == [True]


@pytest.mark.parametrize(("status", "message"), ROOMS)
async def test_a_prompt_that_leaves_no_room_is_an_error(server, send, status, message):
    server.refuse = over(0, status, message.replace("32000", "5100"))
    with pytest.raises(ModelError) as caught:
        await send(CHAT, LONG)
    expected = ("too_large", None) if status == 413 else ("context_overflow", 5100)
    assert (caught.value.kind, caught.value.window, len(server.requests)) == (*expected, 1)


async def test_a_server_that_is_never_satisfied_is_asked_a_few_times_and_teaches_nothing(server, send):
    server.refuse = lambda request: (400, f"max_tokens must be <= {request.body['max_tokens'] - 1}")
    with pytest.raises(ModelError, match="must be"):
        await send(CHAT, LONG)
    assert (len(server.requests), server.model(CHAT).max_output_tokens) == (10, None)


@pytest.mark.parametrize("name", [CHAT, "openai", "anthropic"])
async def test_a_pattern_that_llama_cpp_refuses_is_stated_in_words(server, send, name):
    said = "JSON schema conversion failed: Pattern must start with '^' and end with '$'"
    server.refuse = lambda request: b'"pattern":"' in request.raw and (400, said)
    parameters = {"type": "object", "properties": {"pattern": {"type": "string", "pattern": "a+"}}}
    prompt = replace(HELLO, tools=[ToolSpec(name="find", description="Find.", parameters=parameters)])
    await send(name, prompt)
    sent = await send(name, prompt)
    assert b'"pattern":{"type":"string","description":"It must match the pattern a+"}' in sent.raw
    assert len(server.requests) == 3


async def test_a_reply_that_has_begun_is_never_asked_for_again(server):
    server.answer(opening(CHAT, "half"), sse({"error": {"message": "max_tokens must be <= 9", "code": 400}}))
    with pytest.raises(ModelError):
        await server.ask(CHAT, LONG)
    assert len(server.requests) == 1


async def test_a_deployment_under_any_name_gets_the_limit_by_the_name_that_it_asks_for(server, send):
    server.refuse = lambda request: (
        "max_tokens" in request.body
        and (
            400,
            "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead.",
        )
    )
    assert (await send(CHAT, LONG)).body["max_completion_tokens"] == 128_000


@pytest.mark.parametrize("drops", [True, False])
async def test_an_unknown_name_that_binds_its_thoughts_is_found_out(server, send, drops):
    thought = block(0, {"type": "thinking", "thinking": "", "signature": "s"})
    server.answer(sse(START, *thought, *text_block(1, "x")), ending("anthropic"))
    prompt = after(await server.ask("anthropic"))

    def refuse(request):
        if b"drop_block" in request.raw:
            return not drops and (400, "thinking.block_binding: Extra inputs are not permitted")
        return b"signature" in request.raw and (400, "The block is bound to a different conversation")

    server.refuse = refuse
    assert (b"signature" in (await send("anthropic", prompt)).raw) is drops


async def test_reasoning_that_a_server_will_not_take_back_is_left_out(server, send):
    server.answer(sse(chunk(reasoning="hm")), saying(CHAT, "x"))
    prompt = after(await server.ask(CHAT))
    server.refuse = lambda request: b'"hm"' in request.raw and (400, "property 'reasoning' is unsupported")
    assert (await send(CHAT, prompt)).body["messages"][2] == {"role": "assistant", "content": "x"}
