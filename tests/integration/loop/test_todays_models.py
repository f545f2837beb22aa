"""Whole runs against a server that enforces the vendors' rules for their current models."""

import re
from io import BytesIO
from pathlib import Path

import pytest
from PIL import Image as Pillow

from outlast import Agent, tool
from outlast.models import Image
from support import call, kinds, say, turns
from support.vendor_rules import stale_thoughts

README = Path(__file__).parents[3] / "README.md"
SONNET = "anthropic:claude-sonnet-5-5"

on_current_models = pytest.mark.parametrize("model", [SONNET, "openai:gpt-6.1-sol"])


def readme_agent(model):
    code = re.search(r"```python\n(.*?)async def main", README.read_text(), re.DOTALL)[1]
    assert SONNET in code
    names = {"__name__": __name__}
    exec(code.replace(SONNET, model), names)
    return names["support"]


@on_current_models
async def test_the_readmes_agent_runs_through_an_approval_and_a_summary(serve, model_server, model):
    script = iter(
        [
            call("refund", order_id="1042", cents=1999),
            *(call("find_order", order_id=f"{n} " * 400) for n in range(16)),
            say("Refunded."),
        ]
    )
    model_server.window = 6000
    model_server.respond = lambda request: next(script) if request.tool_names else say("So far, so good.")
    agent = readme_agent(model)
    runs = await serve(agent)

    run = await runs.start(agent, "Refund order 1042")
    async for request in run.requests():
        await request.approve(by="on-call")
    result = await run.result()

    assert (result.ok, result.text, model_server.invalid) == (True, "Refunded.", [])
    assert model_server.requests[1].tool_results == ["Refunded 1999 cents."]
    assert any(cut.summarised for cut in await kinds(runs, run, "compaction"))
    assert result.stats.cost_usd > 0
    if model == SONNET:
        assert stale_thoughts(model_server.requests[-1].body)


@on_current_models
async def test_a_full_page_screenshot_does_not_fail_a_run(serve, model_server, model):
    Pillow.new("RGB", (1280, 12_000), "white").save(page := BytesIO(), "PNG", compress_level=1)

    @tool(read_only=True)
    async def screenshot() -> Image:
        return Image(data=page.getvalue())

    model_server.respond = turns(call("screenshot"), say("Seen."))
    runs = await serve(Agent("a", model=model, tools=[screenshot]))

    result = await (await runs.start("a", "Look.")).result()

    (shown,) = model_server.requests[-1].images
    assert result.ok
    assert Pillow.open(BytesIO(shown)).size == ((853, 8000) if model == SONNET else (576, 5400))
