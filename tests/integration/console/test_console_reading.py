"""Finding one's way in a long run and in a tree, in the console and on the command line."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from playwright.async_api import expect
from typer.testing import CliRunner

from integration.console.browser import SMALL_PHONE, button
from outlast import Agent, Store
from outlast.cli.app import app
from outlast.core.log import entries as e
from outlast.store import RunFilter, projection, schema
from outlast.toolkit import wait
from support import MODEL, call, eventually, records

TASK = f"Reconcile the ledger.\n{'Check each line with care. ' * 30}Then write to the auditor."


async def command(*arguments):
    return " ".join((await asyncio.to_thread(CliRunner().invoke, app, arguments)).stdout.split())


async def write_long_run(store, turns):
    """One turn an hour, from noon on 1 March."""
    await records.start(store, "long", TASK)

    def write(tx):
        for turn in range(1, turns + 1):
            tx.now = datetime(2026, 3, 1, 11, tzinfo=UTC) + timedelta(hours=turn)
            step = {"step": f"turn {turn}", "purpose": "turn", "model": "m"}
            tx.append(e.ModelCalled(**step, attempt=1, prompt_tokens=1, priced=False))
            tx.append(e.Replied(**step, text=f"Line {turn} is right.", stop="end", usage=None, cost_usd=None))

    await store.journal.transact("long", write)


async def test_any_turn_the_whole_task_and_a_trees_sleep_and_cancel_can_be_read(
    serve, model_server, console, browser
):
    def respond(request):
        if "wait" in request.tool_names:
            return call("wait", seconds=86400, reason="The bank is closed.")
        return call(request.tool_names[0], task=f"A task for the {request.tool_names[0]}.")

    model_server.respond = respond
    teller = Agent("teller", model=MODEL, tools=[wait()])
    clerk = Agent("clerk", model=MODEL, subagents=[teller])
    runs = await serve(Agent("lead", model=MODEL, subagents=[clerk]))
    run = await runs.start("lead", "Settle up.")
    await write_long_run(runs.store, 130)

    page = await browser.open(console.approver, "/runs/long", timezone_id="UTC", locale="en-GB")
    log = page.get_by_label("Entries")

    async def is_at(text):
        await expect(log.get_by_text(text, exact=True)).to_be_attached()
        await log.scroll_into_view_if_needed()
        await expect(log.get_by_text(text, exact=True)).to_be_in_viewport()

    await is_at("Line 130 is right.")
    await page.get_by_text("The whole task").click()
    await expect(page.locator(".task").get_by_text("Then write to the auditor.")).to_be_visible()
    await page.get_by_text("The whole task").click()
    await page.get_by_label("Go to turn").fill("40")
    await button(page, "Go").click()
    await is_at("Line 40 is right.")
    await expect(log.locator(".day")).to_contain_text(["3 March 2026", "4 March 2026"])
    await page.reload()
    await is_at("Line 40 is right.")
    await button(page, "Load earlier").click()
    await expect(log.locator(".day")).to_contain_text(["1 March 2026", "2 March 2026", "3 March 2026"])
    await expect(log.locator(".day", has_text="3 March 2026")).to_have_count(1)
    await page.goto(f"{console.url}/#/runs/long?turn=131")
    await is_at("Line 130 is right.")
    browser.expect_refusal(404)
    await page.get_by_label("Go to turn").fill("1")
    await page.keyboard.press("Enter")
    await is_at("Started")
    await page.set_viewport_size(SMALL_PHONE)
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    async def asleep():
        return (await run.status()).state == "sleeping"

    await eventually(asleep)
    below = {info.agent: info for info in await runs.store.runs(RunFilter(root=run.id))}
    await page.goto(f"{console.url}/#/runs/{run.id}")
    await expect(page.locator(".note", has_text="Sub-agent teller is sleeping.")).to_be_visible()
    tree = page.get_by_label("Sub-agents")
    await expect(tree.locator("p")).to_have_text(["A task for the clerk.", "A task for the teller."])
    await expect(tree.locator(".badge")).to_have_text(["Sleeping"] * 3)
    costs = [below["teller"].cost_usd, below["clerk"].cost_usd]
    assert costs[1] > costs[0]
    await expect(tree.locator(".cost")).to_contain_text(
        [f"${usd:.4f}".rstrip("0") for usd in reversed(costs)]
    )
    shown = await command("show", run.id)
    assert ("Sub-agent teller is sleeping." in shown, "Sleeping: 1 turn" in shown) == (True, True)
    assert shown.partition("Sub-agents")[2].count("A task for the") == 2

    await button(page, "Wake").press("Enter")
    await eventually(lambda: runs.store.entries(below["teller"].run_id, kinds=["wake"]))
    await button(page, "Cancel").click()
    await page.get_by_label("Reason").fill("Wrong account")
    await button(page, "Cancel the run").press("Enter")
    await run.result()
    who = "Cancelled by ana via console (Wrong account)."
    await expect(page.get_by_label("Outcome")).to_contain_text(who)
    await page.goto(f"{console.url}/#/runs/{below['teller'].run_id}")
    await expect(page.locator("h1")).to_have_text("A task for the teller.")
    await expect(page.get_by_label("Outcome")).to_contain_text(who)
    assert who in await command("show", run.id)


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
async def test_a_run_sleeps_with_its_sub_agents_only_while_none_has_work(store_url):
    store = Store(store_url)
    parents = {"root": None, "a": "root", "a1": "a", "a11": "a1", "b": "root"}

    async def states(**given):
        rows = [
            projection.queued_row(name, agent=name, parent_id=parent, root_id=parent and "root")
            | {
                "state": given.get(name, "working"),
                "retrying": "Down." if given.get(name) == "stalled" else None,
            }
            for name, parent in parents.items()
        ]
        await store.database.write(lambda c: c.execute(schema.runs.delete()))
        await store.database.write(lambda c: c.execute(schema.runs.insert(), rows))
        infos = await store.infos(parents)
        listed = await store.runs(RunFilter(state="sleeping"))
        assert bool(listed) == (infos["root"].state == "sleeping")
        return [(infos[name].state, infos[name].sleeper) for name in ("root", "a", "b")]

    asleep, working = ("sleeping", "a11"), ("working", None)
    assert await states() == [working] * 3
    assert await states(a11="sleeping") == [("working", "a11"), asleep, working]
    assert await states(a11="sleeping", b="ended") == [asleep, asleep, ("ended", None)]
    assert await states(a11="ended", b="sleeping") == [("working", "b"), working, ("sleeping", None)]
    assert await states(a11="stalled") == [("stalled", None), ("stalled", None), working]
    assert (await states(a11="waiting"))[1:] == [("waiting", None), working]
    store.close()
