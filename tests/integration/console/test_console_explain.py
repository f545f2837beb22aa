"""Each turn's figures and prompt in the console."""

from playwright.async_api import expect

from integration.console.browser import button
from outlast import Agent, tool
from support import MODEL, call, error, next_request, say

MARKUP = "<img src=x onerror=alert(1)>"


async def test_the_console_gives_each_turn_its_figures_and_its_prompt(serve, model_server, console, browser):
    @tool
    def search() -> str:
        return "word " * 3000

    busy = error(503, "Busy.", headers={"retry-after": "0.01"})
    model_server.script(call("search"), busy, say("Found."))
    runs = await serve(
        Agent("a", model=MODEL, version="7", instructions=f"Secret sauce {MARKUP}", tools=[search])
    )
    run = await runs.start("a", "Find it.", labels={"tenant": "acme"})
    request = await next_request(run)

    page = await browser.open(console.viewer, f"/runs/{run.id}")
    figures = page.locator(".timeline .figures")
    await expect(figures).to_contain_text(["Turn 1: "])
    await request.approve()
    await run.result()
    await expect(figures).to_contain_text(["tokens in (none cached)", "mostly with what search returned"])

    await button(page, "Prompt of turn 2").click()
    dialog = page.get_by_role("dialog")
    for text in (f"Secret sauce {MARKUP}", "attempt 2 of 2", "version 7+", '"name": "search"', "Find it."):
        await expect(dialog).to_contain_text(text)
    await expect(page.locator("dialog img")).to_have_count(0)
    await dialog.get_by_label("Attempt").select_option("1")
    await expect(dialog).to_contain_text("attempt 1 of 2")
    await button(dialog, "Close").click()
    await expect(dialog).to_have_count(0)

    (version,) = (await run.info()).versions
    await expect(page.get_by_role("region", name="Details")).to_contain_text(version)
    for route in ("runs", "health"):
        await page.goto(f"{console.url}/#/{route}")
        await expect(page.get_by_role("row").filter(has_text=version)).to_contain_text(MODEL)

    path = f"/api/runs/{run.id}/turns"
    own = (await console.http(console.acme).get(f"{path}/1/prompt")).text
    assert [word in own for word in ("Find it.", "not shown to you", "Secret sauce", "search")] == [
        1,
        1,
        0,
        0,
    ]
    other, viewer = console.http(console.globex), console.http(console.viewer)
    answers = [
        await other.get(path),
        await other.get(f"{path}/1/prompt"),
        await viewer.get(f"{path}/9/prompt"),
    ]
    assert [each.status_code for each in answers] == [404, 404, 422]
