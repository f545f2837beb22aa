"""A connection to a server, and the link that replaces it when it is lost.

The SDK's cancel scopes must end in the task that entered them, so each connection has a task of its own.
A call is sent once, over a connection that has just shown itself to be alive.
"""

import asyncio
import contextvars
import logging
from collections import deque
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any

import anyio
import httpx2
import mcp.types as types
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp.shared.message import SessionMessage
from pydantic import ValidationError

from outlast.base.errors import InDoubt, ToolError, Unreachable
from outlast.base.records import explain
from outlast.base.text import clip, describe
from outlast.toolkit._mcp.settings import Server, Target
from outlast.toolkit.logs import redacted_logs

from .transports import over_http, over_stdio, statuses

logger = logging.getLogger("outlast.mcp")

MAX_TOOLS = 10_000
MAX_PAGES = 1000
# What the SDK reports in the form of a server's error, though no answer came.
_NO_ANSWER = ("Connection closed", "Unexpected content type", "SSE stream", "server answered a request")


class Connection:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.tools: list[types.Tool] = []
        self.instructions = ""
        self.calls = 0
        self._client: Client | None = None
        self._failure = "the connection was closed"
        self._said: deque[str] = deque(maxlen=10)
        self._scope = anyio.CancelScope()
        self._ready = asyncio.Event()
        # It outlives the activity that opens it, so it takes none of that activity's context.
        self.task = asyncio.create_task(self._own(), context=contextvars.Context())

    async def open(self, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds):
                await self._ready.wait()
        except TimeoutError:
            self.close()
            raise Unreachable(self._tell(f"did not answer within {seconds:g} s (connect_timeout)")) from None
        if self._client is None:
            raise Unreachable(self._tell(f"could not be reached: {self._failure}"))

    def close(self) -> None:
        """Begin to close. It is over when `task` is done."""
        self._client = None
        self._scope.cancel()

    async def alive(self, seconds: float) -> bool:
        # A server that does one thing at a time answers nothing during a call, and must not be cut off.
        if self._client is None or self.calls:
            return self._client is not None
        with self._sending() as seen:
            try:
                async with asyncio.timeout(seconds):
                    if self._client.session.discover_result:
                        await self._client.session.send_discover(self._client.protocol_version)
                    else:
                        await self._client.session.send_ping()
            except Exception as error:
                refused = isinstance(error, MCPError) and error.code == types.METHOD_NOT_FOUND
                return refused and 404 not in seen
        return True

    async def call(self, name: str, arguments: dict[str, Any], seconds: float) -> types.CallToolResult:
        if self._client is None:
            raise Unreachable(self._tell("closed the connection before the call was sent"))
        self.calls += 1
        with self._sending() as seen:
            try:
                async with asyncio.timeout(seconds):
                    # Unlike the client's `call_tool`, the session's never sends a call a second time.
                    result = await self._client.session.call_tool(name, arguments, allow_input_required=True)
            except TimeoutError:
                raise InDoubt(self._tell(f"did not answer the call within {seconds:g} s")) from None
            except Exception as error:
                raise self._blame(error, seen) from None
            finally:
                self.calls -= 1
        if not isinstance(result, types.CallToolResult):
            raise ToolError(self._tell("asks for input in the middle of the call, which is not supported"))
        return result

    def _blame(self, error: Exception, seen: list[int]) -> ToolError:
        """`InDoubt`, unless the call surely did not arrive, or the server itself answered."""
        why, status = _why(error, seen), seen[-1] if seen else 200
        if not seen and isinstance(error.__cause__, httpx2.ConnectError):
            return Unreachable(self._tell(f"could not be reached, so the call was not sent: {why}"))
        answered = (
            isinstance(error, MCPError)
            and not isinstance(error, ConnectionClosedError)
            and error.code != types.PARSE_ERROR
            and not error.message.startswith(_NO_ANSWER)
        )
        if 400 <= status < 500 or (answered and status < 500):
            return ToolError(self._tell(f"answered with an error: {why}", stderr=False))
        return InDoubt(self._tell(f"gave no result after the call was sent: {why}"))

    def _tell(self, what: str, *, stderr: bool = True) -> str:
        text = clip(self.target.redactor.problem(what), 4000).rstrip(".")
        said = "\n".join(["\nIts standard error ends:", *self._said]) if self._said and stderr else ""
        return f'MCP server "{self.target.name}" {text}.{said}'

    def _heard(self, line: str) -> None:
        self._said.append(clip(self.target.redactor.error(line), 300))
        logger.debug('MCP server "%s": %s', self.target.name, line)

    @contextmanager
    def _sending(self) -> Iterator[list[int]]:
        token = statuses.set([])
        try:
            with redacted_logs(self.target.redactor):
                yield statuses.get()
        finally:
            statuses.reset(token)

    async def _own(self) -> None:
        with self._sending() as seen:
            try:
                with self._scope:
                    async with Client(self._transport(), cache=None, validate_tool_results=False) as client:
                        self.tools, self.instructions = await _list(client), client.instructions or ""
                        self._client = client
                        self._ready.set()
                        await anyio.sleep_forever()
            except Exception as error:
                self._failure = _why(error, seen)
            finally:
                self._client = None
                self._ready.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        """The SDK puts a server's error messages in its spans, so they are redacted before it sees them."""
        send, receive = anyio.create_memory_object_stream[SessionMessage | Exception]()

        async def relay(source: Any) -> None:
            with send, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                async for item in source:
                    if isinstance(item, SessionMessage) and isinstance(item.message, types.JSONRPCError):
                        item.message.error.message = self.target.redactor.problem(item.message.error.message)
                    await send.send(item)
            if self._client:
                self.close()

        opened = over_http(self.target) if self.target.url else over_stdio(self.target, self._heard)
        with send, receive:
            async with opened as (read, write), anyio.create_task_group() as group:
                group.start_soon(relay, read)
                yield receive, write
                group.cancel_scope.cancel()


class Link:
    """A server's one connection, which concurrent calls share."""

    def __init__(self, server: Server) -> None:
        self._server = server
        self._connection: Connection | None = None
        self._checking: asyncio.Task[Connection] | None = None

    async def connection(self) -> Connection:
        """One that is alive. Callers that come together share one check, and one attempt to connect."""
        if self._checking is None or self._checking.done():
            self._checking = asyncio.create_task(self._check())
            self._checking.add_done_callback(lambda task: task.cancelled() or task.exception())
        return await asyncio.shield(self._checking)

    async def aclose(self) -> None:
        if self._checking:
            self._checking.cancel()
            await asyncio.wait([self._checking])
        await self._drop()

    async def _check(self) -> Connection:
        seconds = self._server.connect_timeout.total_seconds()
        if self._connection and await self._connection.alive(seconds):
            return self._connection
        # The old process may hold a lock or a port that the new one needs.
        await self._drop()
        self._connection = Connection(self._server.target())
        await self._connection.open(seconds)
        return self._connection

    async def _drop(self) -> None:
        if self._connection:
            self._connection.close()
            await asyncio.wait([self._connection.task])


async def _list(client: Client) -> list[types.Tool]:
    """An empty cursor is a cursor. Some servers mean the end by it, and then refuse it or start again."""
    tools: dict[str, types.Tool] = {}
    cursor, cursors = None, set[str]()
    while len(tools) <= MAX_TOOLS and len(cursors) < MAX_PAGES:
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == types.INVALID_PARAMS:
                return list(tools.values())
            raise
        tools |= {tool.name: tool for tool in page.tools}
        started_again = cursor == "" and page.next_cursor in cursors
        if len(tools) <= MAX_TOOLS and (page.next_cursor is None or started_again):
            return list(tools.values())
        if (cursor := page.next_cursor) is None or cursor in cursors:
            break
        cursors.add(cursor)
    raise ToolError(
        f"its list of tools goes in a circle, or has more than {MAX_TOOLS:,} tools or {MAX_PAGES:,} pages"
    )


def _why(error: BaseException, seen: list[int]) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ValidationError):
        return f"its answer is not valid MCP: {explain(error)}"
    if isinstance(error.__cause__, httpx2.RequestError):
        return describe(error.__cause__)
    text = str(error) if isinstance(error, MCPError | ToolError) else describe(error)
    return f"{text} (HTTP {seen[-1]})" if seen and seen[-1] >= 400 else text
