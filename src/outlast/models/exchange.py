"""One HTTP request and its streamed reply, for any wire format. This module is slow to import."""

import asyncio
import json
import ssl
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from http.cookiejar import CookieJar

import aiohttp
import httpx
from httpx_aiohttp import HttpxAiohttpClient
from httpx_sse import EventSource

from outlast.base.text import describe
from outlast.tls import trust

from ._wire.base import Json, Reader
from ._wire.draft import Draft, check_size
from ._wire.failures import failure, reports_error
from .endpoint import Endpoint
from .pool import connections
from .protocol import ModelError

CONNECT_SECONDS = 10.0
_ERROR_SECONDS = 10.0
_DRAIN_SECONDS = 0.25
_IDLE_SECONDS = 4.0
"""Under the 5 seconds after which llama.cpp and uvicorn close a connection, so that no request races that."""

_ERROR_BYTES = 2**20
_PIECES_A_WRITE = 128
_EVENTS = "text/event-stream"
_HEADERS = {"content-type": "application/json", "accept": _EVENTS, "user-agent": "outlast"}
# The transport lets some of aiohttp's own errors through.
_BROKEN = (httpx.RequestError, aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError)


class _NoCookies(CookieJar):
    def extract_cookies(self, *_: object, **__: object) -> None:
        """Tenants share the client, so it keeps none."""


def _new_client() -> httpx.AsyncClient:
    try:
        return HttpxAiohttpClient(
            verify=trust(),
            timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
            limits=httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS),
            cookies=_NoCookies(),
        )
    except (OSError, ValueError, httpx.InvalidURL) as error:
        advice = "Check SSL_CERT_FILE, SSL_CERT_DIR and the proxy variables."
        raise ModelError("connection", f"{describe(error)}. {advice}", transient=False) from None


async def exchange(endpoint: Endpoint, body: list[bytes], reader: Reader, draft: Draft, idle: float) -> None:
    """Send the request and fill the draft, or raise a `ModelError` that is not yet redacted.

    It gives up when the reply has not grown for `idle` seconds, whatever else the server sends.
    """
    headers = {**_HEADERS, **endpoint.headers, "content-length": str(sum(map(len, body)))}
    try:
        request = httpx.Request("POST", endpoint.url, headers=headers, content=_upload(body))
    except (httpx.InvalidURL, ValueError) as error:
        raise ModelError("bad_request", f"The address or a header is not valid: {error}") from None
    async with connections() as pool:
        pool.client = pool.client or _new_client()
        timer = asyncio.timeout(idle)
        try:
            async with timer, aclosing(await pool.client.send(request, stream=True)) as response:
                await _Download(response, reader, draft, timer, idle).read()
        except _BROKEN as error:
            if not draft.complete:
                raise (_stuck(idle) if timer.expired() else _broken(error)) from None
    if not draft.complete:
        raise ModelError("connection", "The stream ended before the reply did.")


async def _upload(pieces: list[bytes]) -> AsyncIterator[bytes]:
    """A long prompt is never copied whole, and nothing holds it while the model answers."""
    for start in range(0, len(pieces), _PIECES_A_WRITE):
        yield b"".join(pieces[start : start + _PIECES_A_WRITE])


def _stuck(idle: float) -> ModelError:
    advice = "If the model thinks in silence for longer, raise idle_timeout."
    return ModelError("connection", f"The server sent nothing of its reply for {idle:g} seconds. {advice}")


def _broken(error: Exception) -> ModelError:
    if isinstance(error.__cause__, ssl.SSLCertVerificationError):
        advice = "If the server has a private certificate authority, set SSL_CERT_FILE."
        return ModelError("connection", f"{error}. {advice}", transient=False)
    return ModelError("connection", f"The connection failed: {describe(error)}")


class _Download:
    """Reads a response as events, or as one JSON reply. Some servers send no content type to go by."""

    def __init__(
        self, response: httpx.Response, reader: Reader, draft: Draft, timer: asyncio.Timeout, idle: float
    ) -> None:
        self._timer, self._idle = timer, idle
        self._response = response
        self._reader = reader
        self._draft = draft
        self._chunks = response.aiter_bytes()
        self._unparsed = 0

    async def read(self) -> None:
        response, start = self._response, bytearray()
        if not response.is_success:
            # The status says enough when the body is cut or slow.
            self._timer.reschedule(None)
            with suppress(*_BROKEN):
                async with asyncio.timeout(min(self._idle, _ERROR_SECONDS)):
                    await self._fill(start, until=lambda _: len(start) > _ERROR_BYTES)
            raise failure(response.status_code, response.headers, start.decode(errors="replace"))
        await self._fill(start, until=lambda chunk: not chunk.isspace())
        match bytes(start.lstrip()[:1]):
            case b"{" | b"[":
                await self._fill(start, until=lambda _: False)
                self._take(start.decode(errors="replace"), self._reader.whole)
                self._draft.closed = True
            case b"<":
                raise ModelError(
                    "not_found", "The answer is a web page, not a model's reply. Check the address."
                )
            case _:
                await self._read_events(bytes(start))

    async def _fill(self, buffer: bytearray, until: Callable[[bytes], bool]) -> None:
        async for chunk in self._chunks:
            buffer += chunk
            check_size(len(buffer))
            if until(chunk):
                return

    async def _bounded(self, start: bytes) -> AsyncIterator[bytes]:
        yield start
        async for chunk in self._chunks:
            self._unparsed += len(chunk)
            check_size(self._unparsed)
            yield chunk
        yield b"\n\n"  # Some servers leave the last event open.

    async def _read_events(self, start: bytes) -> None:
        as_events = httpx.Response(200, headers={"content-type": _EVENTS}, content=self._bounded(start))
        as_events.encoding = "utf-8-sig"
        async with aclosing(EventSource(as_events).aiter_sse()) as events:
            async for event in events:
                self._unparsed = 0
                if event.event == "error":
                    raise failure(200, {}, event.data)
                if (data := event.data.strip()) == "[DONE]":
                    self._draft.closed = True
                elif data and event.event != "ping":
                    self._take(data, self._reader.event)
                if self._draft.closed:
                    break
                if self._draft.grew:
                    self._draft.grew = False
                    self._timer.reschedule(asyncio.get_running_loop().time() + self._idle)
            # Only a response that is read to its end gives its connection back to the pool.
            with suppress(TimeoutError):
                async with asyncio.timeout(_DRAIN_SECONDS):
                    async for _ in events:
                        pass

    def _take(self, data: str, read: Callable[[Json], None]) -> None:
        try:
            value = json.loads(data)
        except (ValueError, RecursionError):
            raise ModelError("connection", f"The reply was cut off or is not JSON: {data}") from None
        if not isinstance(value, dict) or reports_error(value):
            raise failure(200, {}, data)
        try:
            read(value)
        except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
            raise ModelError(
                "server", f"The reply has an unknown shape ({describe(error)}): {data}"
            ) from None
