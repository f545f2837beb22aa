"""A stall and its cause, wherever people look."""

import asyncio
import json
from datetime import timedelta

from playwright.async_api import expect

from integration.console.browser import browse, button
from outlast import Agent
from outlast.models import ModelError
from outlast.testing import ScriptedModel
from support import outlast, reaches

WHY = "Come back <b>tomorrow</b>"


async def test_a_stall_shows_in_the_command_line_the_console_and_health(serve, console):
    failures = [ModelError("rate_limit", WHY, retry_after=timedelta(days=1))]
    runs = await serve(Agent("a", model=ScriptedModel(lambda _: failures.pop() if failures else "Done.")))
    run = await runs.start("a", "Go.")
    await reaches(runs, run, "stalled")

    commands = [["runs", "--state", "stalled"], ["show", run.id], ["health"], ["health", "--json"]]
    listed, shown, health, figures = await asyncio.gather(*(asyncio.to_thread(outlast, *c) for c in commands))
    assert f"{run.id} is stalled: {WHY}" in listed.stdout
    assert f"{run.id} is stalled: {WHY}" in shown.stdout
    assert f"Stalled now, 1 run: {WHY}" in health.stdout
    assert [(group["runs"], group["stalled"]) for group in json.loads(figures.stdout)] == [(0, {WHY: 1})]

    async with browse(console.url) as browser:
        page = await browser.open(console.approver, "/health")
        await expect(page.locator(".note", has_text="1 stalled now")).to_contain_text(WHY)
        await page.get_by_role("link", name="Runs").click()
        await expect(page.get_by_role("row", name=run.id)).to_contain_text(WHY)
        await page.goto(f"{console.url}/#/runs/{run.id}")
        await expect(page.locator(".note", has_text="Stalled")).to_contain_text(WHY)
        await button(page, "Wake").click()
        assert (await run.result()).ok
