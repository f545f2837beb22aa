"""The two ways to a server: a process of its own, or HTTP."""

import asyncio
import os
import shutil
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp.client.sse import sse_client
from mcp.client.stdio import StdioServerParameters, stdio_client
from mcp.client.streamable_http import streamable_http_client

from outlast.base.errors import ToolError
from outlast.tls import trust
from outlast.toolkit._mcp.settings import Target

_MAX_EVENT = 64 * 1024 * 1024
# The SDK keeps the process to itself, and leaves the children of a server that exits. This tells their group.
_TELL_GROUP = 'echo $$ >&2; exec "$@"'

# The HTTP statuses of the requests that this task has sent. The SDK's errors leave them out.
statuses: ContextVar[list[int]] = ContextVar("statuses")


@asynccontextmanager
async def over_http(target: Target) -> AsyncIterator[Any]:
    async def note(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            statuses.get([]).append(response.status_code)

    def new_client(*_: object, **__: object) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=target.headers, verify=trust(), timeout=None, event_hooks={"response": [note]}
        )

    url = target.url or ""
    if target.sse:
        async with sse_client(url, httpx_client_factory=new_client, max_sse_event_size=_MAX_EVENT) as streams:
            yield streams
        return
    async with (
        new_client() as client,
        streamable_http_client(
            url,
            http_client=client,
            max_sse_event_size=_MAX_EVENT,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_stdio(target: Target, heard: Callable[[str], None]) -> AsyncIterator[Any]:
    """`heard` gets each line of the server's standard error."""
    _check_program(target)
    words = ["-c", _TELL_GROUP, "sh", *target.words]
    server = StdioServerParameters(command="/bin/sh", args=words, env=target.env, cwd=target.cwd)
    (ours, theirs), lines = os.pipe(), asyncio.StreamReader()
    with os.fdopen(ours, "rb", buffering=0) as source, os.fdopen(theirs, "w") as sink:
        loop = asyncio.get_running_loop()
        pipe, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), source)
        group: asyncio.Future[int] = loop.create_future()
        listening = asyncio.create_task(_listen(lines, group, heard))
        try:
            async with stdio_client(server, errlog=sink) as streams:
                yield streams
        finally:
            sink.close()
            if group.done():
                with suppress(OSError):
                    os.killpg(group.result(), signal.SIGKILL)
            with anyio.move_on_after(1, shield=True):
                await asyncio.wait([listening])
            listening.cancel()
            pipe.close()


def _check_program(target: Target) -> None:
    program, folder = target.words[0], target.cwd or Path()
    if not folder.is_dir():
        raise ToolError(f"its cwd, {folder}, is not a folder")
    if not shutil.which(
        folder.absolute() / program if "/" in program else program, path=target.env.get("PATH")
    ):
        raise ToolError(f'there is no program "{program}". Install it, or give its full path')


async def _listen(
    lines: asyncio.StreamReader, group: asyncio.Future[int], heard: Callable[[str], None]
) -> None:
    if (first := (await lines.readline()).strip()).isdigit():
        group.set_result(int(first))
    cut = False
    while not lines.at_eof():
        try:
            line = await lines.readline()
        except ValueError:
            # The rest of an overlong line goes too, as it may begin in the middle of a secret.
            cut = True
            continue
        if line.strip() and not cut:
            heard(line.decode(errors="replace").rstrip())
        cut = False
