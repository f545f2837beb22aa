"""In a real browser, the inbox decides only what a person meant, and tells them what became of it."""

import json
from typing import Any

from playwright.async_api import expect

from integration.console.browser import PHONE, button, tap
from outlast import Agent, Approval, InDoubt, Policy, tool
from outlast.toolkit import ask_user
from support import MODEL, call, calls, next_request, raw_call, say, turns


@tool
async def refund(cents: int, more: Any = None) -> str:
    return f"Refunded {cents}."


def clerk(**options):
    return Agent("clerk", model=MODEL, tools=[refund, ask_user()], **options)


def decisions_sent(browser):
    return [url for url in browser.requested if url.endswith("/decision")]


async def test_no_typed_prose_decides_and_j_visits_every_request(serve, model_server, console, browser):
    asked = [call("ask_user", question="Pay?"), *(call("refund", cents=n) for n in range(1, 53))]
    model_server.respond = turns(calls(*asked))
    runs = await serve(clerk())
    await next_request(await runs.start("clerk", "Refund."))
    page = await browser.open(console.approver)
    card, keys = page.get_by_role("article"), page.keyboard

    async def again(number):
        """A fresh page, which has forgotten any typing."""
        await page.locator(".queue a").nth(number).click()
        await page.reload()
        await expect(card.get_by_role("button").first).to_be_enabled()

    for number, prose in enumerate(["just pay it", "already paid\n", "exact copy", "refund\t it\n"]):
        await again(number)
        await keys.type(prose)
        await expect(card.locator("form")).to_have_count(0)
        await keys.press("Control+Enter")

    await again(0)
    await keys.type("jdalready refunded")
    await expect(page.get_by_label("Reason")).to_have_value("already refunded")
    await expect(button(page, "Deny")).to_be_enabled()
    await keys.press("Tab")
    await keys.press("Enter")
    await keys.press("Space")
    await keys.press("Escape")
    for presses, cents in ((48, 49), (1, 50), (2, 52)):
        await keys.type("j" * presses)
        await expect(card.locator(".block dd")).to_have_text(str(cents))
    assert decisions_sent(browser) == []

    await page.locator(".queue a").nth(1).click()
    await button(page, "Deny").click()
    await expect(page.get_by_label("Reason")).to_have_value("already refunded")

    # The form outlasts a visit to the run's page, and still decides.
    await card.locator("header a").click()
    await expect(page.locator(".inbox-page")).to_have_count(0)
    await page.go_back()
    await expect(page.get_by_label("Reason")).to_have_value("already refunded")
    await button(page, "Deny").click()
    await expect(page.locator(".queue .closed")).to_contain_text("Denied")
    await button(page, "Next request").click()
    await expect(card.locator(".block dd")).to_have_text("2")


async def test_no_double_tap_decides_and_an_edit_keeps_the_other_digits(
    serve, model_server, console, browser
):
    more = '{"rate":1.0,"id":9223372036854775807,"sort":[{"z":1,"2":1,"constructor":1}]}'
    model_server.respond = turns(raw_call("refund", f'{{"cents":1026,"more":{more}}}'), say("Done."))
    runs = await serve(clerk())
    request = await next_request(run := await runs.start("clerk", "Refund."))
    page = await browser.open(console.approver, f"/inbox/{request.id}", viewport=PHONE, has_touch=True)
    # A reload any sooner would lose the link's token, which is kept only once it is accepted.
    await expect(page.get_by_role("article")).to_be_visible()
    await page.add_init_script("delete JSON.rawJSON")
    await page.reload()
    await expect(page.get_by_role("article")).to_contain_text("9223372036854775807")
    await expect(page.locator("#who .name")).to_be_visible()

    async def tap_then(first, then):
        """The second tap is in the same task as the first, wherever that one put the deciding button."""
        await expect(button(page, first)).to_be_enabled()
        await page.evaluate(
            """names => names.forEach((name) => [...document.querySelectorAll("button")]
                .find((each) => each.textContent === name)
                .dispatchEvent(new MouseEvent("click", {bubbles: true, cancelable: true, detail: 1})))""",
            [first, then],
        )

    for first, then in (
        ("Remember", "Approve and remember"),
        ("Back", "Approve"),
        ("Edit", "Approve edited call"),
    ):
        await tap_then(first, then)
    await page.get_by_label("cents").fill("five")
    assert decisions_sent(browser) == []
    await tap(button(page, "Approve edited call"))
    await expect(page.get_by_text('The value of "cents" must be JSON')).to_be_visible()
    await page.get_by_label("cents").fill("5")
    await expect(button(page, "Approve edited call")).to_be_enabled()
    await page.keyboard.press("Control+Enter")
    assert (await run.result()).ok
    (edit,) = [entry.arguments for entry in await runs.store.entries(run.id) if entry.kind == "decision"]
    assert repr(edit) == repr({"cents": 5, "more": json.loads(more)})
    await expect(page.locator("article .note.good")).to_contain_text("Approved by ana")


async def test_a_queued_decision_shows_to_all_and_its_loser_is_told_on_another_page(
    serve, model_server, console, open_console, browser, monkeypatch
):
    model_server.respond = turns(call("refund", cents=1026), say("Done."))
    runs = await serve(clerk())
    request = await next_request(run := await runs.start("clerk", "Refund."))
    page = await browser.open(console.approver, f"/inbox/{request.id}")
    await serve.stop()
    monkeypatch.setattr("outlast.client.connection._ANSWER_SECONDS", 0.2)

    await button(page, "Approve").click()
    await expect(page.locator(".next")).to_have_count(1)
    await page.reload()
    await expect(page.get_by_role("article")).to_contain_text("“approve”, from ana")
    await button(page, "Edit").click()
    await page.get_by_label("cents").fill("5")
    await button(page, "Approve edited call").click()
    await expect(page.locator("article form")).to_have_count(0)
    await expect(page.get_by_label("Requests")).to_contain_text("Queued")
    elsewhere = (await open_console()).http(console.viewer)
    queued = (await elsewhere.get(f"/api/requests/{request.id}")).json()["queued"]
    assert [each["arguments"] for each in queued] == [None, {"cents": 5}]

    await page.get_by_role("link", name=run.id).click()
    await run.cancel(by="cy")
    await expect(page.get_by_text("“cancel”, from cy")).to_be_visible()
    await button(page, "Pause").click()
    await expect(page.get_by_text("“pause”, from ana")).to_be_visible()
    await expect(button(page, "Pause")).to_have_count(0)
    await page.get_by_role("link", name="Health").click()
    await serve(clerk())
    lost_pause = page.locator("#notices .note", has_text="Your pause did not count")
    await expect(lost_pause).to_contain_text("The run has already been cancelled.")
    await button(lost_pause, "Dismiss").click()
    await expect(page.locator("#notices .note")).to_contain_text("The request was approved by ana.")
    await page.get_by_role("link", name="Open it").click()
    await expect(page.get_by_role("article")).to_contain_text("“approve” with edited arguments, from ana")
    await expect(page.locator("article .note.bad p")).to_have_count(1)
    await expect(page.locator("#notices .note")).to_have_count(1)
    await expect(page.locator("article .note.good")).to_have_count(0)


async def test_two_people_approve_an_edit_and_the_receipt_names_both(serve, model_server, console, browser):
    model_server.respond = turns(call("refund", cents=150), say("Done."))
    runs = await serve(clerk(policy=Policy(approvers={"tool:refund": Approval(role="finance", count=2)})))
    await next_request(run := await runs.start("clerk", "Refund.", labels={"tenant": "acme"}))
    page = await browser.open(console.acme)
    card = page.get_by_role("article")
    await expect(card).to_contain_text("acme has no such role")
    await expect(card.get_by_role("button")).to_have_count(0)

    # Another tab signs someone else in, and the header follows.
    await page.evaluate("token => sessionStorage.setItem('outlast.token', token)", console.approver)
    await expect(page.locator("#who .name")).to_have_text("ana")
    browser.expect_refusal(412)
    await expect(card.get_by_role("button")).to_have_text(["Approve", "Edit", "Deny"])
    await button(page, "Approve").click()
    await expect(card).to_contain_text('Still needs 1 person with the role "finance"ana has approved so far.')
    await expect(page.locator("main .good")).to_have_count(0)
    await expect(button(page, "Approve")).to_have_count(0)
    await page.get_by_label("Waiting for me").check()
    await expect(page.get_by_text("Nothing is waiting for you")).to_be_visible()

    other = await browser.open(console.second_approver)
    await button(other, "Edit").click()
    await other.get_by_label("cents").fill("50000")
    await button(other, "Approve edited call").click()
    await expect(other.get_by_role("article")).to_contain_text("ben has approved so far.")
    await expect(card).to_contain_text("50000")
    await button(page, "Approve").click()
    await expect(card).to_contain_text("Approved by ben and ana")
    await page.get_by_role("link", name=run.id).click()
    await expect(page.get_by_label("Outcome")).to_contain_text("ben, ana")


async def test_an_expired_recovery_says_that_the_call_may_have_taken_effect(
    serve, model_server, console, browser
):
    @tool
    async def charge() -> None:
        raise InDoubt("the bank hung up")

    model_server.respond = turns(call("charge"), say("Done."))
    policy = Policy(allow=["tool:charge"], request_timeout=0.1)
    runs = await serve(Agent("a", model=MODEL, tools=[charge], policy=policy))
    await (run := await runs.start("a", "Go.")).result()
    [expired] = await runs.store.entries(run.id, kinds=["decision"])
    page = await browser.open(console.approver, f"/inbox/{expired.request_id}")
    await expect(page.get_by_role("article")).to_contain_text("it may have taken effect")
