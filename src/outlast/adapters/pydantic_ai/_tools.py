"""Pydantic AI's tools and toolsets, as one toolset of Outlast's."""

import asyncio
import json
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any, Unpack

import pydantic_ai
from pydantic import ValidationError
from pydantic_ai import ApprovalRequired, BinaryContent, CallDeferred, ModelRetry, RunContext, ToolReturn
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.toolsets import AbstractToolset, CombinedToolset, FunctionToolset, ToolsetTool

from outlast.adapters._common import (
    ForeignTool,
    FromContext,
    adapt,
    check_from_context,
    check_options,
    deps_of,
    file,
    flatten,
    joined,
)
from outlast.base.errors import InvalidInput, ToolError
from outlast.base.records import explain
from outlast.toolkit.context import ToolContext
from outlast.toolkit.schemas import LocalSchemaSignature
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Options, Tool
from outlast.toolkit.toolset import Toolset

from ._listing import APPROVALS, listable, run_context

Item = pydantic_ai.Tool[Any] | AbstractToolset[Any] | Callable[..., Any]

LISTING_SECONDS = 60


def tools(
    *items: Item | Iterable[Item],
    deps: FromContext | None = None,
    options: Mapping[str, Options] | None = None,
    **common: Unpack[Options],
) -> Toolset:
    """Tools, toolsets and functions, for an agent's `tools`. Other keywords are the options of `tool`.

    Args:
        deps: Takes the `ToolContext` and returns the `deps` of the `RunContext`. Unset: `ctx.deps`.
        options: The options of single tools, by name.
    """
    check_options(common, options)
    check_from_context(deps, "`deps`")
    kinds = (pydantic_ai.Tool, AbstractToolset, Callable)
    found: list[Any] = list(flatten(items, kinds, "Pydantic AI's tools and toolsets, and functions"))
    parts = [each if isinstance(each, AbstractToolset) else FunctionToolset([each]) for each in found]
    return _Tools(listable(CombinedToolset(parts)), deps, common, options)


class _Tools(Toolset):
    name = "Pydantic AI"

    def __init__(
        self,
        toolset: AbstractToolset[Any],
        deps: FromContext | None,
        common: Options,
        options: Mapping[str, Options] | None,
    ) -> None:
        self._toolset, self._deps, self._common, self._options = toolset, deps, common, options
        self._holders: dict[asyncio.AbstractEventLoop, list[asyncio.Task[None]]] = {}

    async def tools(self) -> Sequence[Tool[..., Any]]:
        listed: asyncio.Future[list[Tool[..., Any]]] = asyncio.Future()
        holder = asyncio.create_task(self._hold(listed))
        holders = self._holders.setdefault(asyncio.get_running_loop(), [])
        holders[:] = [*(each for each in holders if not each.done()), holder]
        waiting: list[asyncio.Future[Any]] = [listed, holder]
        await asyncio.wait(waiting, timeout=LISTING_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        if listed.done():
            return listed.result()
        if holder.cancel():
            raise ToolError(f"There was no answer in {LISTING_SECONDS} s.")
        error = holder.exception()
        raise ToolError(str(error)) if isinstance(error, InvalidInput) else error or ToolError("It closed.")

    async def _hold(self, listed: asyncio.Future[list[Tool[..., Any]]]) -> None:
        """A toolset may have a connection. It stays open, and the task that opens it must also close it."""
        async with _opened(self._toolset, context := run_context()) as toolset:
            found = (await toolset.get_tools(context)).values()
            adapted = [_ToolsetTool(self._toolset, each, self._deps) for each in found]
            listed.set_result(adapt(adapted, self._common, self._options))
            await asyncio.Event().wait()

    async def aclose(self) -> None:
        holders = self._holders.pop(asyncio.get_running_loop(), [])
        for holder in holders:
            holder.cancel()
        await asyncio.gather(*holders, return_exceptions=True)


@asynccontextmanager
async def _opened(
    toolset: AbstractToolset[Any], context: RunContext[Any]
) -> AsyncIterator[AbstractToolset[Any]]:
    async with await toolset.for_run(context) as entered:
        yield await entered.for_run_step(context)


@dataclass(frozen=True, slots=True)
class _Call:
    toolset: AbstractToolset[Any]
    tool: ToolsetTool[Any]
    context: RunContext[Any]
    values: dict[str, Any]
    needs_approval: bool


class _ToolsetTool(ForeignTool):
    def __init__(
        self, toolset: AbstractToolset[Any], tool: ToolsetTool[Any], deps: FromContext | None
    ) -> None:
        listed = tool.tool_def
        if listed.kind == "external":
            raise InvalidInput(
                f'Tool "{listed.name}" is external, so it has no function to run. Leave it out.'
            )
        self.name, self.description, self.timeout = listed.name, listed.description or "", listed.timeout
        self.schema, self._toolset, self._deps = listed.parameters_json_schema, toolset, deps

    async def needs_approval(self, ctx: ToolContext, arguments: dict[str, Any]) -> bool:
        async with self._prepared(ctx, arguments) as call:
            return call.needs_approval

    async def call(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        async with self._prepared(ctx, arguments) as call:
            # A call that needs approval gets here only once it has it.
            context = replace(call.context, tool_call_approved=call.needs_approval or ctx.approved)
            # Pydantic AI's own timeout would have the model repeat a call that may still take effect.
            tool = replace(call.tool, tool_def=replace(call.tool.tool_def, timeout=None))
            if call.needs_approval and tool.args_validator_func:
                await call_function(tool.args_validator_func, context, **call.values)
            return _result(await call.toolset.call_tool(self.name, call.values, context, tool))

    @asynccontextmanager
    async def _prepared(self, ctx: ToolContext, arguments: dict[str, Any]) -> AsyncIterator[_Call]:
        """The call as this run's `prepare` functions and filters have it, with their errors in our kinds."""
        context = run_context(
            await deps_of(ctx, self._deps),
            run_id=ctx.run_id,
            tool_name=self.name,
            tool_call_id=ctx.idempotency_key,
        )
        try:
            async with _opened(self._toolset, context) as toolset:
                if (tool := (await toolset.get_tools(context)).get(self.name)) is None:
                    raise self.unavailable()
                values = self._validate(tool, arguments)
                yield _Call(toolset, tool, context, values, await _asks(tool, context, values))
        except (ModelRetry, ToolFailed) as error:
            raise ToolError(error.message) from error
        except ApprovalRequired:
            raise ToolError(
                "The tool stopped because it needs a named person's approval, which this call did not have. "
                "Its developer can give it requires_approval=True."
            ) from None
        except CallDeferred:
            raise ToolError(
                "The tool deferred its result with CallDeferred, which Outlast cannot wait for."
            ) from None

    def _validate(self, tool: ToolsetTool[Any], arguments: dict[str, Any]) -> dict[str, Any]:
        if (schema := tool.tool_def.parameters_json_schema) != self.schema:
            LocalSchemaSignature(self.name, "", schema, ()).validate(arguments)
        try:
            values: dict[str, Any] = tool.args_validator.validate_json(json.dumps(arguments))
        except ValidationError as error:
            raise InvalidInput(f"The arguments are not valid: {explain(error)}") from None
        return values


async def _asks(tool: ToolsetTool[Any], context: RunContext[Any], values: dict[str, Any]) -> bool:
    try:
        if tool.args_validator_func:
            await call_function(tool.args_validator_func, context, **values)
    except ApprovalRequired:
        return True
    for asks, definition in (tool.tool_def.metadata or {}).get(APPROVALS, ()):
        if await call_function(asks, replace(context, tool_name=definition.name), definition, values):
            return True
    return tool.tool_def.kind == "unapproved"


def _result(value: Any) -> Any:
    """A `ToolReturn`'s metadata is not for the model."""
    if isinstance(value, ToolReturn):
        more = [value.content] if isinstance(value.content, str) else list(value.content or ())
        first = value.return_value
        value = joined([*(first if isinstance(first, list) else [first]), *more]) if more else first
    if isinstance(value, list | tuple):
        return [_result(each) if isinstance(each, BinaryContent) else each for each in value]
    return file(value.data, value.media_type) if isinstance(value, BinaryContent) else value
