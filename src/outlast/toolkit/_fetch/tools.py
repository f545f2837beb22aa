"""The tool, and its way through redirects."""

import asyncio
import zlib
from datetime import timedelta
from typing import Any
from urllib.parse import urljoin

import httpx

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.extras import require
from outlast.base.records import as_duration
from outlast.base.text import clip, describe
from outlast.toolkit.context import ToolContext
from outlast.toolkit.tool import Intent, Tool, tool

from .clearance import clear, subject_of
from .exchange import get
from .pages import page
from .targets import Target, parse

MAX_REDIRECTS = 5

_ERROR_BYTES, _ERROR_CHARACTERS = 256 * 1024, 2000
_GRACE_SECONDS = 5


def fetch(*, max_bytes: int = 5_000_000, timeout: timedelta | float | str = 30) -> Tool[..., Any]:
    """A tool that reads a web page.

    Args:
        max_bytes: How much of a body is read, counted after decompression.
        timeout: For the whole fetch: look-ups, redirects, the body and turning it into text.
    """
    require("fetch", "The fetch tool")
    seconds = as_duration(timeout, "fetch's timeout").total_seconds()
    if type(max_bytes) is not int or max_bytes < 1:
        raise InvalidInput(f"fetch needs a max_bytes that is a whole number above zero, not {max_bytes!r}.")

    async def fetch_url(ctx: ToolContext, url: str) -> str:
        """Read a web page or API with a GET request. HTML comes back as Markdown; JSON and text as they are.

        Args:
            url: The full http:// or https:// URL.
        """
        try:
            async with asyncio.timeout(seconds):
                return await _follow(ctx, parse(url), max_bytes)
        except TimeoutError:
            raise ToolError(f"Fetching {clip(url, 200)} took more than {seconds:g} s.") from None

    return tool(
        fetch_url,
        name="fetch",
        read_only=True,
        private=False,
        untrusted=True,
        sends=True,
        timeout=seconds + _GRACE_SECONDS,
        intent=_intent,
    )


async def _intent(ctx: ToolContext, url: str) -> Intent:
    return Intent(subjects=(subject_of(ctx, parse(url)),))


async def _follow(ctx: ToolContext, first: Target, limit: int) -> str:
    target = first
    for _ in range(MAX_REDIRECTS + 1):
        try:
            found = await _visit(ctx, target, limit)
        except ToolError as error:
            if target is first:
                raise
            raise ToolError(f"Redirected to {clip(str(target.url), 200)}\n{error}") from None
        if isinstance(found, str):
            return found
        target = found
    raise ToolError(f"Gave up after {MAX_REDIRECTS} redirects. The next was to {target.url}")


async def _visit(ctx: ToolContext, target: Target, limit: int) -> str | Target:
    """The page, or where it has moved."""
    addresses = await clear(ctx, target)
    try:
        async with get(target, addresses) as response:
            if response.has_redirect_location:
                return _moved(target, response.headers["location"])
            if response.is_success:
                return await page(response, target.url, limit)
            raise await _failure(response, target, limit)
    except (httpx.TransportError, OSError, zlib.error) as error:
        raise ToolError(f"The request to {target} failed: {clip(describe(error), 300)}") from None


def _moved(target: Target, location: str) -> Target:
    try:
        return parse(urljoin(str(target.url), location))
    except ValueError as error:
        raise ToolError(f"The redirect from {target} was not followed. {clip(str(error), 600)}") from None


async def _failure(response: httpx.Response, target: Target, limit: int) -> ToolError:
    try:
        start = clip(await page(response, target.url, min(limit, _ERROR_BYTES)), _ERROR_CHARACTERS)
    except (ToolError, httpx.TransportError, zlib.error):
        start = "[The body could not be read.]"
    status = f"{response.status_code} {httpx.codes.get_reason_phrase(response.status_code)}".strip()
    return ToolError(f"HTTP {status} from {target}\n{start}")
