"""Stand-ins for tools. One looks the same to the model and the policy, and lacks the tool's function."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

from pydantic import JsonValue

from outlast.activities.runtime.toolboxes import Toolboxes
from outlast.base.errors import ToolError
from outlast.base.media import Media, positions_shown
from outlast.core.context.results import IN_DOUBT
from outlast.middleware import Middleware, Next, ToolInvocation
from outlast.toolkit import catalog, delegating, people, planning, reading, waiting, withdrawing
from outlast.toolkit.context import ToolContext
from outlast.toolkit.signature import Signature
from outlast.toolkit.tool import TIMEOUT, Intent, Tool
from outlast.toolkit.toolset import Toolset

from .playback import NOT_ON_RECORD, Playbacks
from .recording import RecordedCall
from .report import Divergence

# The tools of these modules act on nothing but the run itself.
_OF_THE_LOOP = [vars(module) for module in (catalog, delegating, people, planning, reading, withdrawing)]


def _belongs_to_the_loop(tool: Tool[..., Any]) -> bool:
    function = tool.function.func if isinstance(tool.function, partial) else tool.function
    return any(getattr(function, "__globals__", None) is module for module in _OF_THE_LOOP)


class _Arguments(dict[str, Any]):
    """Validated arguments, with what the model wrote."""

    written: dict[str, JsonValue]


class _Signature:
    def __init__(self, own: Signature) -> None:
        self.description, self.schema, self.contexts = own.description, own.schema, own.contexts
        self.plain, self._own = getattr(own, "plain", False), own

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        values = _Arguments(self._own.validate(arguments))
        values.written = arguments
        return values


@dataclass(frozen=True, kw_only=True)
class StandIn(Tool[..., Any]):
    """`live` is the real tool, if that is read-only and may take the calls that are not on record."""

    playbacks: Playbacks
    live: Tool[..., Any] | None
    sleeps: bool

    async def inspect(self, ctx: ToolContext, arguments: Any) -> Intent:
        """What the call would touch is on record, and the files that would show it are not here."""
        playback = self.playbacks.of(ctx.run_id)
        found = playback.take("ruling", self.name, arguments.written, ctx.idempotency_key, reuse=True)
        if found is None:
            edited = playback.same("result", self.name, arguments.written)
            if edited and edited[0].decided and edited[0].decided.subjects:
                return Intent(subjects=edited[0].decided.subjects)
            if self.read_only:
                return await self.live.inspect(ctx, arguments) if self.live else Intent()
            # The policy cannot judge it without its subjects, and a denial would hide it from the report.
            playback.divergences.append(Divergence(tool=self.name, arguments=arguments.written))
            raise ToolError(NOT_ON_RECORD)
        if found.status == "invalid":
            raise ToolError(found.result or "")
        judged, ruling = found.judged, found.judged.ruling
        doubted = ruling.firm and not (ruling.interlock or ruling.required or judged.ask_if)
        return Intent(
            subjects=judged.subjects,
            doubt=ruling.reason if doubted else None,
            read_only=judged.read_only and not self.read_only,
        )

    async def run(self, ctx: ToolContext, arguments: Any) -> Any:
        playback, written = self.playbacks.of(ctx.run_id), arguments.written
        if self.request:
            return "\n".join(map(str, written.values()))
        found = playback.take("result", self.name, written, ctx.idempotency_key, reuse=self.read_only)
        if found:
            return _result(found)
        if self.sleeps:
            return "The wait is over."
        playback.divergences.append(Divergence(tool=self.name, arguments=written, live=bool(self.live)))
        if self.live is None:
            raise ToolError(NOT_ON_RECORD)
        playback.live.add(ctx.idempotency_key)
        return await self.live.run(ctx, arguments)


def _result(call: RecordedCall) -> str | list[str | Media]:
    if call.status != "ok":
        raise ToolError(call.result or f"The call was interrupted. {IN_DOUBT}")
    # The text has words in the place of each file, and the loop will put them there again.
    parts, rest, shown = list[str | Media](), call.result or "", positions_shown(call.media)
    for at, file in enumerate(call.media):
        before, _, rest = rest.partition(file.in_words(shown=at in shown))
        parts, rest = [*parts, *filter(None, [before.removesuffix("\n")]), file], rest.removeprefix("\n")
    return [*parts, *filter(None, [rest])] if parts else rest


@dataclass(frozen=True)
class Tools:
    """Makes stand-ins. `live` has patterns for the tools that may run, and `running` the names that fit."""

    playbacks: Playbacks
    live: Sequence[str]
    running: set[str] = field(default_factory=set)

    def may_run(self, tool: Tool[..., Any]) -> bool:
        able = tool.read_only and not (tool.needs_workspace or tool.request or _sleeps(tool))
        return able and any(fnmatchcase(tool.name, pattern) for pattern in self.live)

    def stand_ins(self, items: Iterable[Tool[..., Any] | Toolset]) -> list[Tool[..., Any] | Toolset]:
        return [
            self.stand_in(item) if isinstance(item, Tool) else _StandInSet(item, self)
            for item in {id(item): item for item in items}.values()
        ]

    def stand_in(self, tool: Tool[..., Any]) -> Tool[..., Any]:
        self.playbacks.keys_of_calls.signatures[tool.name] = tool.signature
        if _belongs_to_the_loop(tool):
            return tool
        # The tool search tells built-in tools by their module.
        absent = partial(_absent)
        absent.__module__ = getattr(tool.function, "__module__", None) or __name__
        changes: dict[str, Any] = {
            "function": absent,
            "signature": _Signature(tool.signature),
            "intent": tool.intent and absent,
            "instructions": self._instructions(tool),
            "companions": tuple(map(self.stand_in, tool.companions)),
            "needs_workspace": False,
            "quick": False,
            "timeout": max(tool.timeout, TIMEOUT),
        }
        kept = {each.name: getattr(tool, each.name) for each in fields(Tool) if each.init}
        live = tool if self.may_run(tool) else None
        if live:
            self.running.add(tool.name)
        return StandIn(**kept | changes, playbacks=self.playbacks, live=live, sleeps=_sleeps(tool))

    def _instructions(self, tool: Tool[..., Any]) -> str | Callable[[ToolContext], Any] | None:
        if tool.needs_workspace and callable(tool.instructions):
            return lambda ctx: self.playbacks.of(ctx.run_id).instructions(tool.name)
        return tool.instructions


def _sleeps(tool: Tool[..., Any]) -> bool:
    return tool.function is waiting.wait().function


def _absent(*_: object, **__: object) -> None:
    raise ToolError(NOT_ON_RECORD)


class _StandInSet(Toolset):
    """The toolset is asked for its list, since the model is to see today's tools."""

    def __init__(self, own: Toolset, tools: Tools) -> None:
        self.name, self._own, self._tools = own.name, own, tools

    @property
    def key(self) -> Hashable:
        return type(self._own), self._own.key

    async def tools(self) -> Sequence[Tool[..., Any]]:
        return [self._tools.stand_in(each) for each in await self._own.tools()]

    async def aclose(self) -> None:
        if not Toolboxes.any_has_open(self._own):
            await self._own.aclose()


class OnlyStandIns(Middleware):
    """Refuses a real tool, however it might come to be on the worker."""

    async def call_tool(self, call: ToolInvocation, proceed: Next[ToolInvocation, object]) -> object:
        if not (isinstance(call.tool, StandIn) or _belongs_to_the_loop(call.tool)):
            raise ToolError(NOT_ON_RECORD)
        return await proceed(call)
