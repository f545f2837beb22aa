"""Only a reply that grows keeps a call alive."""

import asyncio
import contextlib
import itertools

from integration.models.loopback import HELLO, Heard, block, chunk, ending, opening, sse, use_block
from outlast.models import ModelError, ModelSettings, resolve

OK = b"HTTP/1.1 200 OK\r\n\r\n"


def delta(**fields):
    return sse({"type": "content_block_delta", "index": 1, "delta": fields})


EMPTY = {
    "openai": sse({"type": "response.in_progress"}, {"type": "response.reasoning_text.delta", "delta": ""}),
    "openai-chat": sse(
        chunk(), chunk(content="", reasoning_details=[{"type": "reasoning.text", "text": ""}])
    ),
    "anthropic": sse({"type": "ping"}) + delta(type="text_delta", text=""),
}
GROWING = [
    ("openai", b"", opening("openai", "x")),
    ("openai", b"", sse({"type": "response.reasoning_summary_text.delta", "delta": "x"})),
    ("openai", b"", sse({"type": "response.function_call_arguments.delta", "delta": "x"})),
    ("openai-chat", b"", sse(chunk(reasoning_content="x"))),
    ("openai-chat", b"", sse(chunk(reasoning_details=[{"type": "reasoning.text", "text": "x"}]))),
    ("openai-chat", sse(chunk(content="<think>")), sse(chunk(content="x"))),
    ("openai-chat", b"", sse(chunk(tool_calls=[{"index": 0, "function": {"arguments": "x"}}]))),
    ("anthropic", b"", delta(type="text_delta", text="x")),
    ("anthropic", sse(*block(1, {"type": "thinking"})), delta(type="thinking_delta", thinking="x")),
    ("anthropic", sse(*use_block(1, "a", "f")), delta(type="input_json_delta", partial_json="x")),
]


async def ask(wire, pieces, idle=0.2):
    """The reply or the error, from a server that sends a piece every 20 ms."""

    async def dribble(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(ConnectionError):
            await reader.read(2**16)
            for piece in pieces:
                writer.write(piece)
                await writer.drain()
                await asyncio.sleep(0.02)
            await reader.read()

    server = await asyncio.start_server(dribble, "127.0.0.1", 0)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
    with contextlib.closing(server):
        try:
            model = resolve(f"{wire}:m", ModelSettings(base_url=url, idle_timeout=idle))
            return await model.complete(HELLO, Heard())
        except ModelError as error:
            return error


def endless(first, again):
    return itertools.chain([first], itertools.repeat(again))


async def test_bytes_that_add_nothing_to_the_reply_time_out(wire):
    begun = OK + opening(wire, "Half")
    streams = {
        "comments": (begun, b": keep-alive\n\n"),
        "pings": (begun, b"event: ping\ndata: {}\n\n"),
        "empty deltas": (begun, EMPTY[wire]),
        "an endless line": (begun + b"data: ", b"x"),
        "headers": (b"HTTP/1.1 200 OK\r\nx-slow: ", b"x"),
        "blanks": (OK, b"\n"),
        "a whole body": (OK + b'{"id": "', b"x"),
    }
    errors = await asyncio.gather(*(ask(wire, endless(*each)) for each in streams.values()))
    for name, error in zip(streams, errors, strict=True):
        assert (name, error.transient, "raise idle_timeout" in str(error)) == (name, True, True)


async def test_an_error_whose_body_never_ends_is_known_by_its_status(wire):
    error = await ask(wire, endless(b"HTTP/1.1 429 Slow\r\nretry-after: 7\r\n\r\n", b"x"), idle=0.5)
    assert (error.kind, error.retry_after.total_seconds()) == ("rate_limit", 7)


async def test_a_finished_reply_is_kept_though_its_stream_never_ends():
    reply = await ask("openai-chat", endless(OK + sse(chunk("stop", content="Hi.")), b":\n\n"), idle=0.5)
    assert reply.text == "Hi."


async def test_text_reasoning_and_arguments_each_keep_a_call_alive():
    replies = await asyncio.gather(
        *(ask(wire, [OK + first, *[more] * 75, ending(wire)], idle=1) for wire, first, more in GROWING)
    )
    assert [each for each in replies if isinstance(each, ModelError)] == []
