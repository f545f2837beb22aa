"""What the console says when the store, the proxy or a token fails."""

import re
import socket
import sqlite3
import subprocess
import sys
import threading
from dataclasses import replace
from datetime import UTC, datetime

import httpx
import sqlalchemy as sa
from playwright.async_api import expect
from temporalio.service import RPCError, RPCStatusCode

from integration.console.browser import SMALL_PHONE, browse, button
from integration.console.conftest import TOKENS
from integration.loop.test_subagents import by_task
from outlast import Agent, Guards, tool
from outlast.base.errors import Unconfirmed
from outlast.console.temporal import Temporal
from outlast.console.withholding import withhold
from outlast.core.log import entries as e
from outlast.core.protocol.lineage import Lineage
from outlast.core.protocol.outcomes import Error
from outlast.core.protocol.requests import Request
from outlast.embedded.errors import TemporalUnavailable
from outlast.store import StoreError
from outlast.toolkit.tool import Intent
from support import MODEL, call, error, next_request, reaches, records, say, turns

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
    def fail(*_, **__):
        raise ConnectionError("db-primary is down")

    def intent(ctx, n):
        return fail() if n == 1 else Intent(preview=fail)

    @tool(read_only=True)
    async def look_up() -> None:
        fail()

    @tool
    async def pay(n: int) -> None: ...

    limit = error(429, "db-primary is busy.", headers={"Retry-After": "86400"})
    calls = turns(call("look_up"), call("pay", n=0), limit)
    model_server.respond = by_task(Go=calls, Check=turns(say("Done."), say("Done now.")))
    tools = [look_up, replace(pay, intent=intent, ask_if=lambda ctx, n: not n or fail())]
    runs = await serve(
        Agent("clerk", model=MODEL, tools=tools, checks=[fail], guards=Guards(check_retries=1))
    )
    run, checked = [await runs.start("clerk", task, labels={"tenant": "acme"}) for task in ("Go", "Check")]
    ana, acme, own = console.http(console.approver), console.http(console.acme), f"/api/runs/{run.id}"

    async def withheld(*paths, body=None):
        for path in paths:
            answers = [await who.request("POST" if body else "GET", path, json=body) for who in (ana, acme)]
            whole, told = (each.text for each in answers)
            assert "db-primary" in whole, path
            assert "db-primary" not in told, path
            assert "runs the console" in told, path

    request = await next_request(run)
    asked = f"/api/requests/{request.request_id}"
    for n in (1, 2):
        await withheld(f"{asked}/decision", body={"decision": "approve", "arguments": {"n": n}})
    await withheld("/api/inbox", asked, own)
    await request.deny()
    [stalled] = await reaches(runs, run, "stalled")
    parts = ("", "/entries", f"/entries/{stalled.seq}", "/turns/2/prompt")
    await withheld("/api/runs", "/api/health", *(own + part for part in parts))
    await checked.result()
    await withheld(
        *(f"/api/runs/{checked.id}{part}" for part in ("", "/events", "/receipt", "/turns/2/prompt"))
    )
    assert (await acme.get(f"/api/runs/{checked.id}/approvals")).json() == []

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
    await withheld(f"{own}/events")


def test_no_record_tells_a_tenant_a_host_and_what_is_no_error_stays():
    host, call, now = "db-primary", {"call": 1, "tool": "pay"}, datetime.now(UTC)
    asking = {"request_id": "q", "run_id": "r", "call": 1, "opened_at": now, "expires_at": now}
    lineage = Lineage.model_construct(**dict.fromkeys(Lineage.model_fields) | {"host": host})
    naming = [
        e.Prepared(workspace="/w", host=host),
        e.Started.model_construct(**dict.fromkeys(e.Started.model_fields) | {"lineage": lineage}),
        *(e.Returned(**call, status=status, text=host) for status in ("invalid", "interrupted")),
        e.LateResult(**call, status="error", text=host),
        e.Noticed(guard="late_result", text=host),
        e.Sleeping(**call, until=now, reason=host),
        e.Unknown(stored={"error": host}),
        Request(**asking, kind="recovery", reason=f'"pay" is not safe to repeat: {host}', text=host),
        Request(**asking, kind="approval", reason=f'the ask_if of "pay" raised OSError: {host}'),
        e.Decided(request_id="q", call=1, decision="withdrawn", text=f"The model was told: {host}"),
    ]
    assert [each for each in withhold(naming) if host in repr(each)] == []
    harmless = [
        e.Returned(**call, status="ok", text="See http://example.com:8080."),
        Error(kind="invalid_input", message="The task is empty."),
        Request(**asking, kind="approval", reason="It writes.", preview="+There is no preview: x\n+rm -r"),
    ]
    assert withhold(harmless) == harmless
