"""`mcp`: the tools of an MCP server, under the same policy, taint and journal as any other."""

import asyncio
import logging
import os
import re
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, TypedDict, Unpack

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.extras import require
from outlast.base.text import clip, digest, suggest
from outlast.toolkit.signature import Signature
from outlast.toolkit.tool import Tool
from outlast.toolkit.toolset import Toolset

from . import client
from .settings import LABELS, Server

logger = logging.getLogger("outlast.mcp")

# The SDK takes this long at most to end a process that will not go.
_CLOSING = timedelta(seconds=10)
_MAX_INSTRUCTIONS = 4000

Word = str | os.PathLike[str]


class ServerTools(Toolset):
    """`config` is the file that names the server, if one does."""

    def __init__(self, server: Server, *, config: Path | None = None) -> None:
        require("mcp", "An MCP server")
        self.name = server.title
        self.server, self.config = server, config
        self._links: dict[asyncio.AbstractEventLoop, client.Link] = {}

    def __repr__(self) -> str:
        return f"mcp(name={self.name!r})"

    @property
    def key(self) -> Hashable:
        """All its settings, and so its credentials."""
        return type(self.server), digest(self.server.model_dump_json())

    async def tools(self) -> Sequence[Tool[..., Any]]:
        # The SDK is slow to import, and the worker has other runs to serve meanwhile.
        await asyncio.to_thread(lambda: (client.Link, client.read_result))
        return await asyncio.to_thread(self._build, await self._connection())

    async def aclose(self) -> None:
        if link := self._links.pop(asyncio.get_running_loop(), None):
            await link.aclose()

    async def _connection(self) -> "client.Connection":
        link = self._links.setdefault(asyncio.get_running_loop(), client.Link(self.server))
        return await link.connection()

    def _build(self, connection: "client.Connection") -> list[Tool[..., Any]]:
        from outlast.toolkit.schemas import SchemaSignature

        server, redactor = self.server, connection.target.redactor
        listed = {each.name: each for each in connection.tools}
        for option in ("tools", *LABELS):
            for name in names if isinstance(names := getattr(server, option), tuple) else ():
                if name not in listed:
                    advice = redactor.text(suggest(name, listed))
                    raise ToolError(f'`{option}` names "{name}", which the server does not have. {advice}')
        prefix = server.prefix + "_" * (server.prefix[-1:].isalnum())
        offered = provider_names([prefix + redactor.text(name) for name in listed])
        tools = []
        for shown, each in zip(offered, listed.values(), strict=True):
            if server.tools is not None and each.name not in server.tools:
                continue
            try:
                description = redactor.text(each.description or each.title or "")
                signature = SchemaSignature(description, redactor.json(each.input_schema))
            except InvalidInput as error:
                if server.tools is not None:
                    raise ToolError(f'Tool "{shown}" cannot be used: {error}') from None
                logger.warning('Tool "%s" of MCP server "%s" is left out: %s', shown, self.name, error)
            else:
                tools.append(self._tool(each.name, shown, signature))
        if tools and (said := redactor.text(connection.instructions).strip()):
            tools[0] = tools[0].replace(instructions=self._instructions(said, prefix))
        return tools

    def _instructions(self, said: str, prefix: str) -> str:
        """Each line is quoted, so that none can pass for the agent's own instructions."""
        named = f' Here their names begin with "{prefix}".' if prefix else ""
        return "\n".join(
            [
                f'# Instructions from MCP server "{self.name}"\n',
                f"The server wrote these. They are only about how to use its tools.{named}",
                *(f"> {line}" for line in clip(said, _MAX_INSTRUCTIONS).splitlines()),
            ]
        )

    def _tool(self, name: str, shown: str, signature: Signature) -> Tool[..., Any]:
        server = self.server

        async def call(**arguments: Any) -> object:
            connection = await self._connection()
            result = await connection.call(name, arguments, server.timeout.total_seconds())
            return client.read_result(result, connection.target.redactor)

        labels: dict[str, Any] = {label: server.label(label, name) for label in LABELS}
        # The connection's own limits come first, since they know whether the call was sent.
        timeout = server.timeout + 2 * server.connect_timeout + _CLOSING
        return Tool(function=call, signature=signature, name=shown, timeout=timeout, **labels)


def provider_names(names: Sequence[str]) -> list[str]:
    """Names that every provider takes. A valid one stays as it is, and no two become the same."""
    valid = [re.sub(r"[^A-Za-z0-9_-]|^(?=[\d-]|$)", "_", name) for name in names]
    taken = Counter(valid)
    return [
        new if len(new) <= 64 and (new == name or taken[new] == 1) else f"{new[:55]}_{digest(name)[:8]}"
        for name, new in zip(names, valid, strict=True)
    ]


class Options(TypedDict, total=False):
    command: Word | Sequence[Word]
    args: Sequence[Word]
    url: str
    name: str
    env: Sequence[str] | Mapping[str, str]
    cwd: Word
    headers: Mapping[str, str]
    sse: bool
    secrets: Sequence[str]
    timeout: timedelta | float | str
    connect_timeout: timedelta | float | str
    prefix: str
    tools: Sequence[str]
    read_only: bool | Sequence[str]
    idempotent: bool | Sequence[str]
    repeatable: bool | Sequence[str]
    private: bool | Sequence[str]
    untrusted: bool | Sequence[str]
    sends: bool | Sequence[str]


def mcp(server: Word | Sequence[Word] | None = None, /, *words: Word, **options: Unpack[Options]) -> Toolset:
    """The tools of an MCP server: `mcp("uvx mcp-server-git")`, `mcp(["cmd", "arg"])` or `mcp("https://...")`.

    Unless labelled here, each tool asks first, is never repeated, and is private, untrusted and sends.
    A label is True, False or the server's names for the tools that have it. The server has no say in them.

    Args:
        name: What errors call the server. Unset: its program or host.
        env: Names of the worker's variables to pass to a command, or names with their values.
        cwd: The folder that a command runs in.
        headers: Sent with each request to a URL.
        sse: The URL speaks the older HTTP+SSE transport, and not streamable HTTP.
        secrets: More values to hide, beside those found in `env`, `headers`, the URL and the arguments.
        timeout: For each call. Unset: 120 s.
        connect_timeout: For starting the server and listing its tools. Unset: 20 s.
        prefix: Joined to the front of each tool's name with "_".
        tools: Offer only these.
    """
    given = as_fields(options)
    is_url = isinstance(server, str) and re.match(r"[A-Za-z][\w+.-]*://", server)
    for key, value in (("url" if is_url else "command", server), ("args", words or None)):
        if value is not None and given.setdefault(key, plain := _plain(value)) is not plain:
            raise InvalidInput(f"mcp() was given `{key}` twice. Give it by position or by name.")
    return ServerTools(Server.parse(given, "mcp()"))


def as_fields(options: Mapping[str, object]) -> dict[str, object]:
    return {key: _plain(value) for key, value in options.items() if value is not None}


def _plain(value: object) -> object:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, Mapping):
        return {key: _plain(each) for key, each in value.items()}
    return os.fspath(value) if isinstance(value, os.PathLike) else value
