"""A response as text for the model."""

import asyncio
import re
import sys
from contextlib import suppress
from pathlib import Path

import httpx

from outlast.base.errors import ToolError
from outlast.base.text import clip

from .exchange import read

_CONVERT = str(Path(__file__).with_name("convert.py"))
_HTML = ("text/html", "application/xhtml+xml")
_TEXT = re.compile(r"text/.*|.*[/+](json|xml)")
_BINARY = re.compile(r"(image|audio|video|font)/.*|application/(pdf|zip|gzip|wasm)")
_GROWTH, _SLACK = 4, 64 * 1024


async def page(response: httpx.Response, url: httpx.URL, limit: int) -> str:
    kind = response.headers.get("content-type", "")[:200].partition(";")[0].strip().lower()
    textual = _TEXT.fullmatch(kind)
    if not textual and _BINARY.fullmatch(kind):
        return _binary(response, kind)
    body, cut = await read(response, limit)
    if not textual and b"\0" in body:
        return _binary(response, kind)
    text = await _convert(body, kind in _HTML, response.charset_encoding, url) if body else ""
    if not text.strip():
        text = (
            "[The page has no text. fetch does not run scripts.]" if kind in _HTML else "[The body is empty.]"
        )
    return f"{text}\n\n[Cut: only the first {limit:,} bytes were read.]" if cut else text


def _binary(response: httpx.Response, kind: str) -> str:
    length = response.headers.get("content-length", "")
    size = f", {int(length):,} bytes" if length.isdecimal() else ""
    return f"[Binary content ({kind or 'no type given'}{size}). fetch reads only HTML, JSON and other text.]"


async def _convert(body: bytes, html: bool, charset: str | None, url: httpx.URL) -> str:
    """A stranger picks the markup and the codec. Unlike a thread, a process stops when time is up."""
    pipe, label = asyncio.subprocess.PIPE, re.sub(r"[^\w-]", "", charset or "", flags=re.ASCII)[:40]
    arguments = "html" if html else "text", label, str(len(body) * _GROWTH + _SLACK)
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-P", _CONVERT, *arguments, stdin=pipe, stdout=pipe, stderr=pipe
    )
    try:
        # The URL stays off the command line, which every user of the machine can read.
        text, problem = await process.communicate(f"{url}\n".encode() + body)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()
    if process.returncode:
        why = problem.decode(errors="replace").strip().rpartition("\n")[2]
        if process.returncode < 0:
            why = "the converter ran out of memory or crashed"
        raise ToolError(f"The page could not be turned into text: {clip(why, 200)}.")
    return text.decode()
