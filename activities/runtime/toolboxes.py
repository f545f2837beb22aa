"""Each agent's tools by name, with those of its toolsets once they are listed."""

import asyncio
from collections.abc import Mapping
from typing import Any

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


class Toolboxes:
    """A list is kept for the worker's life, so that a run's requests keep extending each other."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._listed: dict[Agent, Toolbox] = {}
        self._listing: dict[Agent, asyncio.Task[Toolbox]] = {}
        self._used: dict[Toolset, None] = {}

    def get(self, agent: Agent) -> Toolbox | None:
        return self._listed.get(agent) if agent.toolsets else agent.toolbox

    async def load(self, agent: Agent) -> Toolbox:
        """Raises `Outage`, which names the toolset that failed."""
        if (toolbox := self.get(agent)) is not None:
            return toolbox
        if agent not in self._listing or self._listing[agent].done():
            self._listing[agent] = asyncio.create_task(self._list(agent))
        return await asyncio.shield(self._listing[agent])

    async def aclose(self) -> None:
        for task in self._listing.values():
            task.cancel()
        await asyncio.gather(*self._listing.values(), return_exceptions=True)
        await asyncio.gather(*(toolset.aclose() for toolset in self._used), return_exceptions=True)
        self._listed, self._listing, self._used = {}, {}, {}

    async def _list(self, agent: Agent) -> Toolbox:
        toolbox = dict(agent.toolbox)
        for toolset in agent.toolsets:
            self._used[toolset] = None
            try:
                with redacted_logs(self._redactor):
                    tools = await toolset.tools()
            except Exception as error:
                why = self._redactor.problem(str(error) if isinstance(error, ToolError) else describe(error))
                raise _outage(
                    clip(f'The tools of "{toolset.name}" could not be listed: {why}', 4000)
                ) from None
            for tool in tools:
                if toolbox.setdefault(tool.name, tool) is not tool:
                    raise _outage(
                        f'"{toolset.name}" has a tool "{tool.name}", and so has agent "{agent.name}".'
                    )
        self._listed[agent] = toolbox
        return toolbox


def _outage(message: str) -> Outage:
    return Outage(Error(kind="toolset", message=message))
