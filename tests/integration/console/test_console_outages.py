"""What the console says when the store, the proxy or a token fails."""

import re
import socket
import sqlite3
import subprocess
import sys
import threading

import httpx
import pytest
import sqlalchemy as sa
from playwright.async_api import expect
from temporalio.service import RPCError, RPCStatusCode

from integration.console.browser import SMALL_PHONE, browse, button
from integration.console.conftest import TOKENS
from outlast import Agent, tool
from outlast.base.errors import Unconfirmed
from outlast.console.access import Grant, Identity
from outlast.console.temporal import Temporal
from outlast.embedded.errors import TemporalUnavailable
from outlast.store import StoreError
from support import MODEL, call, error, reaches, records, turns

USER = "someone.with.a.long.name@example.com"
PROXY = '[proxy]\nheader = "X-Forwarded-User"\naddresses = ["127.0.0.1"]\nothers = { role = "approver" }'
# How proxies ask for a sign-in. Without the header, a request reaches the console with no name.
EXPIRIES = [
    {"status": 302, "headers": {"Location": "https://sign-in.example.com/"}},
    {"status": 401, "json": {"error": "Unauthorized"}},
    {"status": 403, "body": "Forbidden"},
    {"status": 200, "content_type": "text/html", "body": "<h1>Sign in</h1>"},
    "no header",
]


def poll_now(page):
    return page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def test_an_outage_names_its_cause_and_marks_the_page_until_it_reloads(
    serve, open_console, monkeypatch
):
    console = await open_console(TOKENS + PROXY)
    await records.start(console.store, "one")
    await records.end(console.store, "one")
    thawed, down, expiry = threading.Event(), False, None

    def fail(*_):
        thawed.wait()
        if down:
            raise sa.exc.OperationalError(None, None, sqlite3.OperationalError("refused at 10.0.0.5"))

    async def proxy(route):
        if isinstance(expiry, dict):
            await route.fulfill(**expiry)
        else:
            await route.continue_(
                headers=route.request.headers | ({} if expiry else {"X-Forwarded-User": USER})
            )

    thawed.set()
    console.stack.callback(thawed.set)
    with console.store.database.connect() as connection:
        sa.event.listen(connection.engine, "before_cursor_execute", fail)

    async with browse(console.url) as browser:
        down = True
        page = await browser.open(console.viewer, "/health", viewport=SMALL_PHONE)
        notice, stale = page.locator("#offline"), page.locator("body.stale")
        await expect(page.locator("main")).to_contain_text("The store is not answering.")
        down = False
        await poll_now(page)
        await expect(page.locator("main table")).to_be_visible()

        # The header is one row, whole, with a viewer's badge and a large count.
        await page.evaluate("document.getElementById('count').textContent = '999'")
        assert await page.evaluate("""[...document.querySelectorAll('.top nav a, #who > :not(.wide-only)')]
            .map((node) => node.getBoundingClientRect())
            .every((box) => box.width > 20 && box.right <= innerWidth && box.top >= 0 && box.bottom <= 55)""")

        with monkeypatch.context() as patch:
            patch.setattr("outlast.console.watchdog._PING_SECONDS", 0.1)
            patch.setattr("outlast.console.watchdog._SLOW_SECONDS", 0.1)
            thawed.clear()
            await poll_now(page)
            await expect(notice).to_contain_text("The store is not answering. This page is as of")
            refused = await console.http(console.approver).post("/api/runs/one/resume")
            assert (refused.status_code, "Nothing was changed" in refused.text) == (503, True)

        # The count of requests loads again first, which does not make the figures fresh.
        await page.route("**/api/health?*", lambda route: route.fulfill(status=502))
        thawed.set()
        async with page.expect_response(lambda answer: "/inbox" in answer.url and answer.ok):
            await poll_now(page)
        await expect(notice).to_contain_text("The console is not answering.")
        await expect(stale).to_have_count(1)
        await page.unroute("**/api/health?*")
        await poll_now(page)
        await expect(stale).to_have_count(0)
        await expect(notice).to_be_empty()

        for link in ("a-token-from-an-earlier-start", "%ff"):
            await page.evaluate("document.getElementById('toast').replaceChildren()")
            await page.goto(f"{console.url}/#token={link}")
            await expect(page.locator("#toast")).to_contain_text("not accepted")
            await expect(page.locator("#who")).to_contain_text("vic")

        # Behind the proxy a wrong token still has a name, and must not replace the right one either.
        await page.route("**/api/**", proxy)
        await page.goto(f"{console.url}/#/runs?token=another-token-that-is-wrong")
        await expect(page.locator("h1")).to_have_text("Runs")
        await expect(page.locator("#who")).to_contain_text("vic")
        await button(page, "Sign out").click()
        await page.reload()
        await expect(page.locator("#who")).to_contain_text(USER)
        await button(page, "Start a run").click()
        await page.get_by_role("dialog").get_by_label("Task").fill("A draft.")
        await expect(page.locator("main table")).to_be_visible()
        for each in EXPIRIES:
            expiry = each
            await poll_now(page)
            await expect(notice).to_contain_text("Your session has expired. Sign in again.")
            expiry = None
            await poll_now(page)
            await expect(notice).to_be_empty()
        await expect(page.get_by_role("dialog").get_by_label("Task")).to_have_value("A draft.")
        await page.keyboard.press("Escape")
        expiry = EXPIRIES[0]
        await poll_now(page)
        await button(page, "Sign in again").click()
        await expect(page.locator("main")).to_contain_text("Your session has expired.")
        await page.unroute_all(behavior="ignoreErrors")
        await page.close()
        # Chromium logs each refusal as an error.
        browser.errors = [each for each in browser.errors if "status of" not in each]


def test_the_command_serves_its_page_while_the_store_is_down(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("OUTLAST_STORE", f"postgresql://outlast@127.0.0.1:{deaf.getsockname()[1]}/runs")
        monkeypatch.delenv("OUTLAST_CONSOLE_TOKEN", raising=False)
        command = [sys.executable, "-m", "outlast", "console", "--port", "0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
            try:
                url, token = re.search(r"(http\S+)/#token=(\S+)", process.stdout.readline()).groups()
                headers = {"Authorization": f"Bearer {token}"}
                with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=60) as http:
                    page, me, inbox = map(http.get, ("/", "/api/me", "/api/inbox"))
            finally:
                process.terminate()
            assert "until the store answers" in process.stderr.read()
    assert (page.status_code, me.status_code) == (200, 200)
    assert (inbox.status_code, inbox.json()) == (503, {"error": "The store is not answering."})


async def test_a_tenant_learns_no_address_from_a_failure(serve, model_server, console, monkeypatch):
    @tool(read_only=True)
    async def look_up() -> None:
        raise ConnectionError("Too many. See http://127.0.0.1/orders")

    limit = error(429, "Too many.", headers={"Retry-After": "86400"})
    model_server.respond = turns(call("look_up"), limit)
    runs = await serve(Agent("clerk", model=MODEL, tools=[look_up]))
    run = await runs.start("clerk", "Go.", labels={"tenant": "acme"})
    [stalled] = await reaches(runs, run, "stalled")
    ana, acme, own = console.http(console.approver), console.http(console.acme), f"/api/runs/{run.id}"

    parts = ("", "/entries", f"/entries/{stalled.seq}", "/turns/2/prompt")
    for path in ("/api/runs", "/api/health", *(own + part for part in parts)):
        whole, told = (await ana.get(path)).text, (await acme.get(path)).text
        assert ("127.0.0.1" in whole, "127.0.0.1" in told, "Too many." in told) == (True, False, True), path

    down = RPCError("No route to 10.0.0.5:7233", RPCStatusCode.UNAVAILABLE, b"")
    refused = StoreError(None, None, Exception("10.0.0.5 refuses"))
    for failure in (down, Unconfirmed(run.id, down), TemporalUnavailable(str(down)), refused):

        async def needed(*_, failure=failure):
            raise failure

        monkeypatch.setattr(Temporal, "needed", needed)
        whole, told = await ana.post(f"{own}/cancel"), await acme.post(f"{own}/cancel")
        assert ("10.0.0.5" in whole.text, "10.0.0.5" in told.text, told.status_code) == (True, False, 503)
    await run.cancel()
    await run.result()
    assert "127.0.0.1" not in (await acme.get(f"{own}/events")).text


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("openai:gpt-5 at http://llm.internal/v1/chat: refused.", "openai:gpt-5 at (hidden): refused."),
        ("Connect call failed ('10.0.0.5', 443)", "Connect call failed ('(hidden)', 443)"),
        ("No route to db.internal:5432, or [fd00::5]:7233.", "No route to (hidden), or (hidden)."),
        ("Pool(host='billing', port=80)", "Pool(host='(hidden)', port=80)"),
        ("ollama:qwen3:32b, std::io at 2026-03-01T12:30:45 in v1.2.3", None),
    ],
)
def test_addresses_are_hidden_and_the_rest_of_an_error_is_left(text, told):
    tenant = Identity("acme", Grant(role="viewer", labels={"tenant": "acme"}))
    assert tenant.told(text) == (told or text)
