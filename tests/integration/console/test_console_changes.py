"""A run's diffs in the console."""

from playwright.async_api import expect

from support import turns
from support.folders import DONE, call, puts, write, writer

MARKUP = "<img src=x onerror=alert(1)>"


async def test_the_console_shows_each_turns_diff_and_the_total(
    serve, model_server, tmp_path, console, browser
):
    model_server.respond = turns(puts(a="first\n"), call("put", files={MARKUP: f"{MARKUP}\u202e\n"}), DONE)
    runs = await serve(writer(write(tmp_path, {"a": "old\n"})))
    run = await runs.start("writer", "Go.", labels={"tenant": "acme"})
    await run.result()

    answers = [
        await console.http(token).get(f"/api/runs/{run.id}/diff") for token in (console.acme, console.globex)
    ]
    assert [each.status_code for each in answers] == [200, 404]

    page = await browser.open(console.viewer, f"/runs/{run.id}")
    added = page.locator(".diff .good")
    await expect(added).to_have_text([f"+{MARKUP}U+202E", "+first"])
    await expect(page.locator("main img")).to_have_count(0)
    await page.get_by_label("Changes of").select_option(label="Turn 1")
    await expect(added).to_have_text(["+first"])
    await expect(page.locator(".diff .bad")).to_have_text(["-old"])
