"""The console's pages in a real browser, over real runs."""

import asyncio
import json
from pathlib import Path
from urllib.parse import quote

from playwright.async_api import expect

from integration.console.browser import PHONE, button
from outlast import Agent, InDoubt, Policy, tool
from outlast.checks import FileContains
from outlast.core.log import entries as e
from outlast.toolkit import ask_user, files
from support import MODEL, call, kinds, next_request, records, say, turns


@tool
async def refund(order: int, note: str = "") -> str:
    """Refund an order."""
    return f"Refunded {order}. {note}"


CLERK = Agent("clerk", model=MODEL, tools=[refund, ask_user()])


async def waiting(runs, task, **options):
    run = await runs.start(CLERK, task, **options)
    return run, await next_request(run)


async def test_a_waiting_run_is_approved_with_an_edit_and_ends_verified(
    serve, model_server, console, browser, tmp_path
):
    (tmp_path / "notes.txt").write_text("draft\n")
    model_server.respond = turns(call("write_file", path="notes.txt", content="wrong\n"), say("Written."))
    checks = [FileContains("notes.txt", "right")]
    await serve(Agent("writer", model=MODEL, tools=[files()], workspace=tmp_path, checks=checks))
    page = await browser.open(console.approver, "/runs")

    await button(page, "Start a run").click()
    await page.get_by_role("dialog").get_by_label("Agent").fill("writer")
    await page.get_by_label("Task").fill("Fix the notes.")
    await page.get_by_label("Run id").fill("team/notes 1%")
    await button(page, "Start").click()
    await expect(page.get_by_text("Waiting for a person")).to_be_visible()
    await page.get_by_role("link", name="write_file notes.txt").click()
    await expect(page.locator(".diff .bad")).to_have_text("-draft")
    await expect(page.locator(".diff .good")).to_have_text("+wrong")
    await button(page, "Edit").click()
    await page.get_by_label("content").fill("right\n")
    await button(page, "Approve edited call").click()
    await expect(page.get_by_text("Edited to")).to_be_visible()
    await page.get_by_role("link", name="team/notes 1%").click()

    await expect(page.get_by_label("Outcome").get_by_text("Verified", exact=True)).to_be_visible()
    await expect(page.get_by_label("Timeline")).to_contain_text("by ana via console")
    assert (tmp_path / "notes.txt").read_text() == "right\n"
    await button(page, "Verify the record").click()
    await expect(page.get_by_text("The record is intact")).to_be_visible()
    async with page.expect_download() as download:
        await button(page, "Download receipt").click()
    receipt = json.loads(await asyncio.to_thread(Path.read_text, await (await download.value).path()))
    assert [(each["by"], each["edited"]) for each in receipt["approvals"]] == [("ana", True)]
    await page.get_by_role("link", name="Health").click()
    await expect(page.get_by_text("1 of 1 checked run")).to_be_visible()
    assert not any(console.approver in url for url in [page.url, *browser.requested])


async def test_a_second_approver_is_told_who_decided_and_keeps_their_place(
    serve, model_server, console, browser
):
    model_server.respond = turns(call("refund", order=1), say("Done."))
    runs = await serve(CLERK)
    run, request = await waiting(runs, "The first task.")
    page = await browser.open(console.second_approver)
    await button(page, "Deny").click()
    await page.keyboard.type("Not so")

    await waiting(runs, "The second task.")
    await expect(page.get_by_label("Requests")).to_contain_text("The second task.")
    await page.keyboard.type(" fast")
    await request.approve(by="ana")

    await expect(page.get_by_text("Already decided: approved by ana.")).to_be_visible()
    await expect(page.get_by_label("Reason")).to_have_value("Not so fast")
    await expect(page.get_by_role("article")).to_contain_text("The first task.")
    await expect(button(page, "Deny")).to_have_count(0)
    assert (await run.result()).ok

    # This page hears no news, so its own decision is what finds out.
    [second] = await runs.inbox()
    await button(page, "Next request").click()
    await expect(button(page, "Approve")).to_be_enabled()
    await page.route("**/api/inbox", lambda route: None)
    await second.deny("No.", by="ana")
    await button(page, "Approve").click()
    await expect(page.get_by_text("Already decided: denied by ana.")).to_be_visible()


async def test_the_keyboard_alone_signs_in_approves_and_edits_without_rounding(
    serve, model_server, console, browser
):
    order = 2**63 - 1
    model_server.respond = turns(call("refund", order=order, note="a\r\nb"), say("Done."))
    runs = await serve(CLERK)
    (first, _), (second, _) = await waiting(runs, "The first task."), await waiting(runs, "The second task.")
    page = await browser.open(None)
    await expect(page.get_by_label("Token")).to_be_focused()
    await page.keyboard.type(f"{console.approver}\n")
    await expect(page.get_by_role("article")).to_contain_text(str(order))
    browser.expect_refusal(401)

    await page.keyboard.press("?")
    await expect(page.get_by_role("dialog")).to_contain_text("Next request")
    await page.keyboard.press("Escape")
    await page.keyboard.press("j")
    await expect(page.get_by_role("article")).to_contain_text("The second task.")
    await expect(button(page, "Approve")).to_be_enabled()
    await page.keyboard.press("a")
    await expect(button(page, "Approve")).to_be_enabled()
    await page.keyboard.press("Control+Enter")
    assert (await second.result()).ok
    await expect(page.get_by_text("Approved by ana")).to_be_visible()
    assert await kinds(runs, first, "decision") == []

    await page.keyboard.press("k")
    await expect(page.get_by_role("article")).to_contain_text("The first task.")
    await expect(button(page, "Edit")).to_be_enabled()
    await page.keyboard.press("e")
    await page.get_by_label("order").press("Control+a")
    await page.keyboard.type(str(order - 1))
    await expect(button(page, "Approve edited call")).to_be_enabled()
    await page.keyboard.press("Control+Enter")
    await first.result()
    assert (await first.tool_calls())[0].edited_arguments == {"order": order - 1, "note": "a\r\nb"}


async def test_markup_from_a_run_is_shown_as_text_and_loads_nothing(serve, model_server, console, browser):
    visits = []
    async with await asyncio.start_server(
        lambda _, writer: visits.append(writer.close()), "127.0.0.1"
    ) as remote:
        url = f"http://127.0.0.1:{remote.sockets[0].getsockname()[1]}"
        markup = f"<script>window.ran=1</script><img src={url}/a onerror=window.ran=1> ![b]({url}/b)"
        model_server.respond = turns(call("refund", order=1, note=f"{markup}\u202e\x1b"), say(markup))
        runs = await serve(CLERK)
        run, request = await waiting(runs, markup, labels={"from": "<img src=x>"})
        page = await browser.open(
            console.approver, f"/inbox/{quote(request.request_id, safe='')}", viewport=PHONE
        )

        async def is_only_text(*places):
            for place in places:
                await expect(place).to_contain_text(markup)
            assert await page.locator("main :is(img, script)").count() == 0
            assert await page.evaluate("window.ran") is None
            assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        await is_only_text(page.locator("article section").first, page.locator("article .block"))
        await expect(page.locator(".unseen")).to_have_text(["U+202E", "U+001B"])
        await button(page, "Approve").click()
        await page.get_by_role("link", name=run.id).click()
        await is_only_text(
            page.locator("h1"), page.get_by_label("Outcome"), page.locator("li", has_text="Refunded 1.")
        )
        await page.get_by_label("Pages").get_by_text("Runs").click()
        await is_only_text(page.locator("tbody"))
    assert visits == []


async def test_a_viewer_watches_with_no_buttons_while_an_approver_directs(
    serve, model_server, console, browser
):
    model_server.respond = turns(call("ask_user", question="Which order?"), say("Looking it up", hang=True))
    runs = await serve(CLERK)
    run, _ = await waiting(runs, "Refund it.")
    viewer, page = await browser.open(console.viewer), await browser.open(console.approver)
    await expect(viewer.get_by_role("article")).to_contain_text("Which order?")
    await expect(viewer.get_by_role("article").get_by_role("button")).to_have_count(0)
    await viewer.get_by_role("link", name=run.id).click()

    await button(page, "Answer").click()
    await page.get_by_label("Your answer").fill("The last one.")
    await button(page, "Send answer").click()
    await expect(viewer.locator("li", has_text="Writing")).to_contain_text("Looking it up")
    await expect(viewer.locator(".run-head").get_by_role("button")).to_have_count(0)

    await page.get_by_role("link", name=run.id).click()
    await button(page, "Message").click()
    await page.get_by_role("textbox", name="Message").fill("Be quick.")
    await page.get_by_label("Files").set_input_files({"name": "a.txt", "mimeType": "", "buffer": b"Notes"})
    await button(page, "Send").click()
    await expect(viewer.get_by_label("Timeline")).to_contain_text("a.txt, text/plain, 5 bytes")
    await button(page, "Cancel").click()
    await button(page, "Cancel the run").click()
    await expect(viewer.get_by_label("Outcome")).to_contain_text("Cancelled")
    model_server.respond = lambda _: say("All done.")
    await button(page, "Resume").click()
    await button(page.get_by_role("dialog"), "Resume").click()
    await expect(viewer.get_by_label("Timeline")).to_contain_text("All done.")
    await expect(viewer.get_by_label("Timeline")).to_contain_text("Be quick.")
    await button(page, "Fork").click()
    await button(page.get_by_role("dialog"), "Fork").click()
    await expect(page.get_by_label("Timeline")).to_contain_text("Forked")


async def test_a_long_timeline_pages_both_ways_within_a_bounded_window(serve, console, browser):
    store = (await serve(CLERK)).store
    await records.start(store, "long")
    notices = [e.Noticed(guard="note", text=f"Number {number}.") for number in range(1000)]
    await store.journal.transact("long", lambda tx: [tx.append(each) for each in notices])
    await records.end(store, "long")
    page = await browser.open(console.viewer, "/runs/long")
    log = page.get_by_label("Entries")

    await expect(log).to_contain_text("Number 999.")
    for number in (800, 650, 500, 350):
        await button(page, "Load earlier").click()
        await expect(log).to_contain_text(f"Number {number}.")
    await expect(log.locator("li:not(.day):visible")).to_have_count(450)
    await button(page, "Load later").click()
    await expect(log).to_contain_text("Number 800.")
    await button(page, "Jump to latest").click()
    await expect(log).to_contain_text("Number 999.")


async def test_a_plan_a_remembered_rule_a_denial_and_a_recovery_are_decided_on_the_page(
    serve, model_server, console, browser
):
    @tool
    async def charge() -> None:
        raise InDoubt("the bank hung up")

    @tool
    async def close() -> None: ...

    work = [call("refund", order=1), call("refund", order=2), call("close"), call("charge")]
    model_server.respond = turns(say("Plan A."), say("Plan B."), *work, say("Done."))
    policy = Policy(allow=["tool:charge"])
    runs = await serve(Agent("a", model=MODEL, tools=[refund, close, charge], policy=policy, plan_first=True))
    run = await runs.start("a", "Go.")
    page = await browser.open(console.viewer)
    await expect(page.get_by_role("article")).to_contain_text("Plan A.")
    await page.goto("about:blank")
    await page.goto(f"{console.url}/#token={console.approver}")
    steps = iter(
        [
            ("Revise", "What should change", "Send back"),
            ("Approve", None, None),
            ("Remember", None, "Approve and remember"),
            ("Deny", "Reason", "Deny"),
            ("It completed", "Its result", "Mark as completed"),
        ]
    )

    async for request in run.requests():
        choice, field, action = next(steps)
        await page.goto(f"{console.url}/#/inbox/{request.id}")
        await button(page, choice).click()
        if field:
            await page.get_by_label(field).fill("From the page.")
        if action:
            await button(page, action).last.click()
        await expect(button(page, action or choice)).to_have_count(0)

    made = await run.tool_calls()
    assert [each.decision for each in made] == ["revise", "approve", "approve", "allow", "deny", "completed"]
    assert ["From the page." in made[n].result for n in (0, 4, 5)] == [True] * 3
