"""A real browser, with a record of all that its pages request and complain of.

It is Chromium, or the Firefox that `OUTLAST_TEST_FIREFOX` gives the path of.
"""

import contextlib
import os
import shutil

import pytest
from playwright.async_api import async_playwright, expect

# No name resolves, so the browser reaches nothing but the loopback addresses that a test gives it.
QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-gpu",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
QUIET_FIREFOX = {"network.dns.disabled": True, "network.proxy.type": 0}
FIREFOX = os.environ.get("OUTLAST_TEST_FIREFOX")
WIDE, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}
SMALL_PHONE = {"width": 320, "height": 568}

expect.set_options(timeout=30_000)


class Browser:
    def __init__(self, launched, url):
        self._launched, self.url = launched, url
        self.requested, self.errors, self._statuses = [], [], set()

    async def open(self, token, route="/inbox", *, viewport=WIDE, **options):
        """A page in a profile of its own. The token goes in the fragment, as in a printed link."""
        context = await self._launched.new_context(viewport=viewport, **options)
        context.on("request", lambda request: self.requested.append(request.url))
        context.on("response", lambda response: self._statuses.add(response.status))
        context.on("weberror", lambda error: self.errors.append(error.error.stack))
        context.on("console", lambda said: said.type == "error" and self.errors.append(said.text))
        page = await context.new_page()
        await page.goto(f"{self.url}/#{route}{f'?token={token}' if token else ''}")
        return page

    def expect_refusal(self, status):
        """Chromium logs each refused request as an error."""
        assert status in self._statuses
        self.errors = [error for error in self.errors if f"status of {status}" not in error]


async def _launch(playwright):
    if FIREFOX:
        return await playwright.firefox.launch(
            channel="moz-firefox", executable_path=FIREFOX, firefox_user_prefs=QUIET_FIREFOX
        )
    if not (path := shutil.which("chromium")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on PATH. Run `make browser`.")
    return await playwright.chromium.launch(executable_path=path, args=QUIET)


@contextlib.asynccontextmanager
async def browse(url):
    """On the way out, no page may have logged an error or asked another origin for anything."""
    async with async_playwright() as playwright:
        launched = await _launch(playwright)
        browser = Browser(launched, url)
        try:
            yield browser
        finally:
            await launched.close()
    assert browser.errors == []
    assert [each for each in browser.requested if not each.removeprefix("blob:").startswith(f"{url}/")] == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


async def tap(locator):
    """Playwright cannot touch Firefox's screen."""
    await (locator.click() if FIREFOX else locator.tap())
