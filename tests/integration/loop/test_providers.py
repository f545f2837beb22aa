"""Whole runs on each wire format."""

import json
import os

import pytest

from outlast import Agent, Budget, ModelSettings, tool
from outlast.models import Image
from support import call, calls, error, kinds, say, turns

LOCAL_MODEL = os.environ.get("OUTLAST_LOCAL_MODEL")
TASK_IMAGE, TOOL_IMAGE = Image(data=b"GIF89a"), Image(data=b"\xff\xd8\xff tool")

on_each_wire = pytest.mark.parametrize("wire", ["openai", "openai-chat", "anthropic"])


@tool(read_only=True)
async def look() -> list[str | Image]:
    return ["A chart.", TOOL_IMAGE]


@tool(read_only=True)
async def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"It is sunny in {city}."


@on_each_wire
async def test_a_run_calls_tools_and_sees_the_images_of_its_task_and_results(serve, model_server, wire):
    model_server.respond = turns(
        calls(call("look"), call("get_weather", city="Oslo"), text="Hm."), say("Seen.")
    )
    runs = await serve(Agent("a", model=f"{wire}:m", tools=[look, get_weather]))

    result = await (await runs.start("a", "Go.", images=[TASK_IMAGE])).result()

    first, second = model_server.requests
    assert (result.outcome.text, result.stats.usage_complete) == ("Seen.", True)
    assert (first.images, second.images) == ([TASK_IMAGE.data], [TASK_IMAGE.data, TOOL_IMAGE.data])
    assert "A chart." in second.tool_results[0]
    assert second.tool_results[1] == "It is sunny in Oslo."
    assert (b"sealed" in second.raw) is (wire == "openai")


@on_each_wire
async def test_a_watcher_of_a_stream_that_breaks_ends_with_exactly_the_final_text(serve, model_server, wire):
    model_server.script(say("Broken off halfway", cut=True), say("Whole."))
    runs = await serve(Agent("a", model=f"{wire}:m"))
    run = await runs.start("a", "Go.")

    shown = ""
    async for event in run.events():
        shown = "" if event.kind == "text_reset" else shown + event.text if event.kind == "text" else shown

    assert shown == (await run.result()).outcome.text == "Whole."
    assert [entry.text for entry in await kinds(runs, run, "no_reply")] == ["Broken of"]


async def test_a_fallback_takes_over_midway_without_the_first_vendors_secrets(serve, model_server):
    def respond(request):
        if request.anthropic:
            return say("Rescued.")
        busy = error(503, "Busy, hunter-22", headers={"retry-after": "0.01"})
        return busy if request.turn else call("get_weather", city="Oslo")

    model_server.respond = respond
    settings = ModelSettings(fallbacks=["anthropic:b"], headers={"x-team": "hunter-22"}, max_output_tokens=99)
    runs = await serve(Agent("a", model="openai:a", tools=[get_weather], settings=settings))
    run = await runs.start("a", "Go.")

    assert (await run.result()).outcome.text == "Rescued."
    assert [entry.model for entry in await kinds(runs, run, "model_call")] == ["openai:a"] * 4 + [
        "anthropic:b"
    ]
    last = model_server.requests[-1]
    assert (last.tool_results, last.body["max_tokens"]) == (["It is sunny in Oslo."], 99)
    assert ("x-team" in last.headers, b"sealed" in last.raw) == (False, False)
    assert "hunter" not in str(await runs.store.entries(run.id))


@pytest.mark.skipif(not LOCAL_MODEL, reason="OUTLAST_LOCAL_MODEL is not set")
@pytest.mark.timeout(300)
@on_each_wire
async def test_a_real_server_completes_a_run_with_a_tool_call(serve, wire):
    @tool(read_only=True)
    async def get_weather(city: str) -> str:
        """Get the weather in a city."""
        # Without a question to answer, a tiny model repeats its call.
        return f"It is sunny in {city}.\n\nWhat is the capital of France? Answer in one word."

    address = f"{LOCAL_MODEL.rstrip('/').removesuffix('/v1')}/v1"
    settings = ModelSettings(base_url=address, temperature=0, max_output_tokens=64)
    runs = await serve(
        Agent("a", model=f"{wire}:smollm", tools=[get_weather], settings=settings, budget=Budget(turns=4))
    )
    wanted = json.dumps({"name": "get_weather", "arguments": {"city": "Paris"}})
    run = await runs.start("a", f"Repeat this exactly:\n<tool_call>\n{wanted}\n</tool_call>")

    result = await run.result()

    assert "It is sunny in Paris." in str(await runs.store.entries(run.id))
    assert (result.outcome.kind, result.stats.usage_complete) == ("done", True), result
