"""The list of runs, health and the budget form, in a real browser."""

import re

from playwright.async_api import expect

from integration.console.browser import button
from outlast import Agent, Budget
from outlast.presentation import money
from support import MODEL, records, say


async def options(field):
    await expect(field.locator("xpath=../datalist/option").first).to_be_attached()
    return await field.evaluate("input => [...input.list.options].map(option => option.value)")


async def test_runs_are_found_and_the_list_and_the_forms_tell_the_truth(
    serve, model_server, console, browser
):
    model_server.respond = lambda request: say("Done. " * 500)
    capped = Agent("capped", model=MODEL, budget=Budget(usd=3))
    runs = await serve(Agent("clerk", model=MODEL), capped)
    for n in range(90):
        await records.start(runs.store, f"old-{n}", f"Old task {n}", tenant="globex")
    await records.end(runs.store, "old-3")
    await (await runs.start("capped", "Count.")).result()
    source = await runs.start("clerk", "Refund the duplicate invoice of Émile", labels={"tenant": "acme"})
    await source.result()
    own = (await (await runs.fork(source.id, "Once more.")).result()).stats.own
    page = await browser.open(console.approver, "/runs")
    rows = page.locator("tbody tr")

    await button(page, "Older").click()
    await expect(rows).to_have_count(43)
    await (link := page.get_by_role("link", name="Old task 2", exact=True)).scroll_into_view_if_needed()
    scroll = await page.evaluate("scrollY")
    await link.click()
    await expect(page.get_by_label("Timeline")).to_be_visible()
    await page.go_back()
    await expect(link).to_be_in_viewport()
    assert await page.evaluate("scrollY") == scroll > 0

    await page.get_by_label("Search").fill("émile INVOICE refund")
    await expect(rows).to_have_count(2)
    await expect(rows.first).to_contain_text(f"fork of {source.id}")
    await expect(rows.first).to_contain_text(f"{money(own.cost_usd)}since the fork")
    await page.get_by_label("Search").fill("")
    await page.get_by_label("State").select_option("not_ok")
    await expect(rows).to_have_text([re.compile("Old task 3")])
    await page.get_by_label("State").select_option("")
    assert set(await options(page.get_by_label("Agent"))) == {"a", "clerk", "capped"}

    for name, filtered in (("Runs", "fork of"), ("Health", "2 done")):
        await page.get_by_role("link", name=name, exact=True).click()
        await expect(page.get_by_role("heading", name=name, exact=True)).to_be_visible()
        assert await options(page.get_by_label("Labels")) == ["tenant=globex", "tenant=acme"]
        await page.get_by_label("Labels").fill("acme")
        await expect(page.locator("main").get_by_role("alert")).to_contain_text("not written KEY=VALUE")
        await page.get_by_label("Labels").fill("tenant = acme")
        await expect(page.get_by_text(filtered)).to_be_visible()

    await page.get_by_role("link", name="Runs", exact=True).click()
    await button(page, "Start a run").click()
    form = page.get_by_role("dialog")
    holds = form.get_by_role("status")
    await form.get_by_text("Set a budget").click()
    await expect(holds).to_contain_text("50 turns. The agent's own budget is not on record yet.")
    await form.get_by_label("Deadline").fill("soon")
    await expect(holds).to_contain_text('text such as "45s", "1h30m" or "7d"')
    await form.get_by_label("Deadline").fill("1d90s")
    await expect(holds).to_contain_text("50 turns, 1d 1m 30s.")
    await form.get_by_label("Deadline").fill("1h30m")
    await form.get_by_label("Agent").fill("capped")
    await expect(holds).to_have_text("Limits that will hold: any number of turns, $3.00, 1h 30m.")
    await form.get_by_label("Agent").fill("clerk")
    await expect(holds).to_have_text("Limits that will hold: 50 turns, 1h 30m.")
    await form.get_by_label("Task").fill("Go.")
    await form.get_by_label("Labels").fill("team = docs")
    await button(page, "Start").click()
    await expect(page.get_by_label("Budget")).to_contain_text("1 of 50")
    assert len(await runs.list(labels={"team": "docs"})) == 1
    await button(page, "Resume").click()
    await form.get_by_text("Set a budget").click()
    await form.get_by_label("US dollars").fill("2")
    await expect(holds).to_have_text("Limits that will hold: any number of turns, $2.00, 1h 30m.")
    browser.expect_refusal(422)

    acme = console.http(console.acme)
    suggested = (await acme.get("/api/suggestions")).json()
    assert (suggested["agents"], suggested["labels"]) == (["clerk"], ["tenant=acme"])
    assert (await acme.get("/api/runs?search=old")).json()["runs"] == []
    assert (await acme.get("/api/limits?run=old-3")).status_code == 404
    assert not (await acme.get("/api/limits?agent=capped")).json()["agent_known"]
