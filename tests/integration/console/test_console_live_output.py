"""What a running call prints, as the console and the terminal show it."""

import asyncio

from playwright.async_api import expect

from outlast import Agent, tool
from outlast.cli.live.feed import Feed
from outlast.cli.terminal import Output
from outlast.client import ToolOutput
from outlast.toolkit import ToolContext
from support import MODEL, call, say, turns


async def test_the_run_page_shows_a_calls_last_lines_until_its_result_comes(
    serve, model_server, console, browser
):
    finish = asyncio.Event()

    @tool(read_only=True)
    async def build(ctx: ToolContext) -> str:
        """Build it."""
        ctx.stream("first\n" + "<b>more</b>\n" * 30)
        await finish.wait()
        return "Built."

    model_server.respond = turns(call("build"), say("Done."))
    run = await (await serve(Agent("builder", model=MODEL, tools=[build]))).start("builder", "Go.")
    page = await browser.open(console.viewer, f"/runs/{run.id}")
    live = page.locator("li", has_text="<b>more</b>")
    await expect(live).to_contain_text("Running")
    await expect(live).not_to_contain_text("first")
    finish.set()
    await expect(page.get_by_label("Timeline")).to_contain_text("Built.")
    await expect(live).to_have_count(0)


def test_the_terminal_shows_output_among_its_notes_with_no_control_characters(capsys):
    event = ToolOutput(seq=1, call=1, tool="shell", text="one\n\x1b[2Jtwo\n")
    Feed(text=Output("stdout"), notes=Output("stderr")).show(event)
    text, notes = capsys.readouterr()
    assert (text, notes[:6], notes[-4:], "\x1b" in notes) == ("", "  one\n", "two\n", False)
