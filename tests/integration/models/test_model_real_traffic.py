"""Vendors' recorded responses from OUTLAST_RECORDINGS, and a llama.cpp server at OUTLAST_LOCAL_MODEL."""

import json
import os
import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from integration.models.loopback import HELLO, Heard
from outlast.core.context.messages import AssistantMessage, Call, ResultMessage
from outlast.models import ModelError, ModelSettings, resolve

PRESETS = {"openrouter", "groq", "deepseek", "mistral", "gemini", "ollama"}
FOLDER = os.environ.get("OUTLAST_RECORDINGS")
LOCAL_MODEL = os.environ.get("OUTLAST_LOCAL_MODEL")
RECORDINGS = sorted(Path(FOLDER).glob("*.json")) if FOLDER else []


async def outcome(server, wire):
    try:
        reply = await server.ask(wire)
    except ModelError as error:
        return {"error": error.kind}
    counts = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
    return {
        "text": reply.text,
        "tool_calls": [{"name": call.name, "arguments": json.loads(call.arguments)} for call in reply.calls],
        "stop": "end_turn" if reply.stop == "end" else reply.stop,
        **{name: getattr(reply.usage, name, None) for name in counts},
    }


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_a_recording_reads_as_expected_whole_and_in_pieces(server, path):
    recording = json.loads(path.read_bytes())
    body, expected = recording["body"].encode(), recording["expect"]
    headers = {"content-type": recording["content_type"]} if recording["content_type"] else {}
    wire = recording["wire"].removesuffix("-responses")
    preset = recording["vendor"] if wire == "openai-chat" and recording["vendor"] in PRESETS else wire
    for cuts, provider in ((0, wire), (60, wire), (7, preset)):
        edges = [0, *sorted(random.Random(path.name).choices(range(len(body)), k=cuts)), len(body)]
        server.answer(*(body[a:b] for a, b in pairwise(edges)), status=recording["status"], headers=headers)
        found = await outcome(server, provider)
        assert {key: found.get(key) for key in expected} == expected


@pytest.mark.skipif(not LOCAL_MODEL, reason="OUTLAST_LOCAL_MODEL is not set")
async def test_a_real_server_answers_a_history_with_a_malformed_call(wire):
    address = f"{LOCAL_MODEL.rstrip('/').removesuffix('/v1')}/v1"
    model = resolve(f"{wire}:smollm", ModelSettings(base_url=address, max_output_tokens=4))
    messages = [
        *HELLO.messages,
        AssistantMessage(calls=(Call(id="a", name="f", arguments='{"x":'),)),
        ResultMessage(call_id="a", text="", is_error=True),
    ]
    heard = Heard()
    reply = await model.complete(replace(HELLO, messages=messages), heard)
    assert (heard.begun, "".join(heard.deltas)) == (1, reply.text)
    assert 0 < reply.usage.output_tokens <= 4
