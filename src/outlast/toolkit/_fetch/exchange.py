"""One request to addresses that are already checked, and its body up to a limit."""

import zlib
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import httpx

from outlast.base.errors import ToolError
from outlast.base.text import clip
from outlast.tls import trust
from outlast.toolkit.addresses import Address
from outlast.toolkit.threads import call_function

from .targets import Target

_CONNECT_SECONDS = 4
_HEADERS = {
    "User-Agent": "Outlast (fetch tool)",
    "Accept": "text/markdown, text/html;q=0.9, */*;q=0.8",
    "Accept-Encoding": "gzip",
}
_GZIP_OR_ZLIB = zlib.MAX_WBITS | 32


@asynccontextmanager
async def get(target: Target, addresses: list[Address]) -> AsyncIterator[httpx.Response]:
    """A bare transport has no cookies, .netrc, proxies or redirects, and shares no connection."""
    async with (
        httpx.AsyncHTTPTransport(verify=await call_function(trust)) as transport,
        aclosing(await _send(transport, target, addresses)) as response,
    ):
        yield response


async def _send(
    transport: httpx.AsyncHTTPTransport, target: Target, addresses: list[Address]
) -> httpx.Response:
    async def attempt(address: Address, patience: float | None) -> httpx.Response:
        request = httpx.Request(
            "GET",
            target.url.copy_with(host=str(address)),
            headers={"Host": target.url.netloc.decode("ascii"), **_HEADERS},
            extensions={"sni_hostname": target.host.strip("[]"), "timeout": {"connect": patience}},
        )
        return await transport.handle_async_request(request)

    for address in addresses[:-1]:
        try:
            return await attempt(address, _CONNECT_SECONDS)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await attempt(addresses[-1], None)


async def read(response: httpx.Response, limit: int) -> tuple[bytes, bool]:
    """At most `limit` decompressed bytes, and whether there were more.

    httpx's own decoders expand each chunk whole, however large that makes it.
    """
    coding = response.headers.get("content-encoding", "").strip().lower()
    packed = coding in ("gzip", "x-gzip", "deflate")
    if not packed and coding not in ("", "identity"):
        raise ToolError(f"The server sent the encoding {clip(coding, 40)!r}, though only gzip was asked for.")
    body, member = bytearray(), None
    async for chunk in response.aiter_raw():
        rest = chunk
        while packed and rest and len(body) <= limit:
            if member is None or member.eof:
                member = zlib.decompressobj(_GZIP_OR_ZLIB)
            body += member.decompress(rest, limit + 1 - len(body))
            rest = member.unused_data
        if not packed:
            body += chunk
        if len(body) > limit:
            return bytes(body[:limit]), True
    if member and not member.eof:
        raise zlib.error("the compressed data ends early")
    return bytes(body), False
