"""Each agent's tools by name, with those of its toolsets once they are listed."""

import asyncio
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakSet

from outlast.agent import Agent
from outlast.base.errors import ToolError
from outlast.base.redaction import Redactor
from outlast.base.text import clip, describe
from outlast.core.protocol.outcomes import Error
from outlast.toolkit.logs import redacted_logs
from outlast.toolkit.tool import Tool
from outlast.toolkit.toolset import Toolset

from .errors import Outage

Toolbox = Mapping[str, Tool[..., Any]]

IDLE_SECONDS = 600.0
MOST_IDLE = 100
_EVERY: WeakSet["Toolboxes"] = WeakSet()


@dataclass(slots=True)
class _Open:
    """A toolset in use. `users` are the tasks of the steps in flight that have loaded it."""

    toolset: Toolset
    listing: asyncio.Task[Sequence[Tool[..., Any]]] | None = None
    tools: Sequence[Tool[..., Any]] | None = None
    users: set[asyncio.Task[Any]] = field(default_factory=set)


class Toolboxes:
    """The lists of the `lasting` toolsets are kept for the worker's life, so that requests extend each other.

    One that a function returns is shared by its `key`, and is closed when no step has used it for a while.
    """

    def __init__(self, redactor: Redactor, lasting: Iterable[Toolset]) -> None:
        self._redactor, self._lasting = redactor, set(lasting)
        self._open: dict[Hashable, _Open] = {}
        self._idle: dict[Hashable, asyncio.TimerHandle] = {}
        self._closing: dict[asyncio.Task[None], Toolset] = {}
        _EVERY.add(self)

    @staticmethod
    def any_has_open(toolset: Toolset) -> bool:
        """Whether a worker on this event loop uses it, and so will close it."""
        loop, used = asyncio.get_running_loop(), [each for one in _EVERY for each in [*one._open.values()]]
        return any(e.toolset is toolset and e.listing and e.listing.get_loop() is loop for e in used)

    def get(self, agent: Agent) -> Toolbox:
        """The tools that are known without asking a toolset."""
        found = filter(None, (self._open.get(self._key(each)) for each in agent.toolsets))
        return agent.toolbox | {tool.name: tool for each in found for tool in each.tools or ()}

    async def load(self, agent: Agent) -> Toolbox:
        """Its toolsets stay open until the calling task ends. Raises `Outage` if one fails."""
        toolbox = dict(agent.toolbox) if agent.toolsets else agent.toolbox
        for toolset in agent.toolsets:
            for tool in await self._tools(self._use(toolset)):
                if toolbox.setdefault(tool.name, tool) is not tool:
                    raise _outage(
                        f'"{toolset.name}" has a tool "{tool.name}", and so has agent "{agent.name}".'
                    )
        return toolbox

    async def aclose(self) -> None:
        for key in list(self._open):
            self._close(key)
        await asyncio.gather(*self._closing, return_exceptions=True)

    def _key(self, toolset: Toolset) -> Hashable:
        return toolset if toolset in self._lasting else (type(toolset), toolset.key)

    def _use(self, toolset: Toolset) -> _Open:
        key = self._key(toolset)
        used = self._open.setdefault(key, _Open(toolset))
        if toolset not in self._lasting and (task := asyncio.current_task()) and task not in used.users:
            if timer := self._idle.pop(key, None):
                timer.cancel()
            used.users.add(task)
            task.add_done_callback(partial(self._release, key, used))
        return used

    def _release(self, key: Hashable, used: _Open, task: asyncio.Task[Any]) -> None:
        used.users.remove(task)
        if not used.users and self._open.get(key) is used:
            self._idle[key] = asyncio.get_running_loop().call_later(IDLE_SECONDS, self._close, key)
            if len(self._idle) > MOST_IDLE:
                self._close(next(iter(self._idle)))

    def _close(self, key: Hashable) -> None:
        if timer := self._idle.pop(key, None):
            timer.cancel()
        task = asyncio.create_task(self._shut(used := self._open.pop(key)))
        self._closing[task] = used.toolset
        task.add_done_callback(self._closing.pop)

    async def _shut(self, used: _Open) -> None:
        if used.listing:
            used.listing.cancel()
            await asyncio.gather(used.listing, return_exceptions=True)
        with redacted_logs(self._redactor):
            await asyncio.gather(used.toolset.aclose(), return_exceptions=True)

    async def _tools(self, used: _Open) -> Sequence[Tool[..., Any]]:
        if used.tools is not None:
            return used.tools
        if used.listing is None or used.listing.done():
            used.listing = asyncio.create_task(self._list(used))
        return await asyncio.shield(used.listing)

    async def _list(self, used: _Open) -> Sequence[Tool[..., Any]]:
        # A function may return the very toolset that is being closed.
        if closing := [task for task, toolset in self._closing.items() if toolset is used.toolset]:
            await asyncio.wait(closing)
        try:
            with redacted_logs(self._redactor):
                used.tools = list(await used.toolset.tools())
        except Exception as error:
            why = self._redactor.problem(str(error) if isinstance(error, ToolError) else describe(error))
            raise _outage(f'The tools of "{used.toolset.name}" could not be listed: {why}') from None
        return used.tools


def _outage(message: str) -> Outage:
    return Outage(Error(kind="toolset", message=clip(message, 4000)))
