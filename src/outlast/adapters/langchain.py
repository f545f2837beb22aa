"""LangChain tools."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Unpack, get_args, get_origin

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.extras import require

require("langchain", "The adapter for LangChain")

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, BaseToolkit, InjectedToolCallId, ToolException
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_function

from outlast.base.text import suggest
from outlast.toolkit.context import ToolContext
from outlast.toolkit.frameworks import find_injected
from outlast.toolkit.results import render
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Options, Tool

from ._common import (
    ForeignTool,
    FromContext,
    adapt,
    check_from_context,
    check_options,
    deps_of,
    file,
    flatten,
    hints_of,
    joined,
)

__all__ = ["tools"]


def tools(
    *items: BaseTool | BaseToolkit | Iterable[BaseTool],
    inject: Mapping[str, FromContext] | None = None,
    deps: FromContext | None = None,
    options: Mapping[str, Options] | None = None,
    **common: Unpack[Options],
) -> list[Tool[..., Any]]:
    """Tools and toolkits, for an agent's `tools`. Other keywords are the options of `tool`, for all of them.

    Args:
        inject: For each injected argument, a function that takes the `ToolContext` and returns its value.
        deps: Takes the `ToolContext` and returns what the tools get as `runtime.context`. Unset: `ctx.deps`.
        options: The options of single tools, by name.
    """
    inject = inject or {}
    check_options(common, options)
    check_from_context(deps, "`deps`")
    for name, source in inject.items():
        check_from_context(source, f'"{name}" in `inject`')
    given: Iterable[Any] = flatten(items, BaseTool | BaseToolkit, "LangChain tools, such as its @tool makes")
    found = [
        tool for each in given for tool in (each.get_tools() if isinstance(each, BaseToolkit) else [each])
    ]
    adapted = [_LangChainTool(each, inject, deps) for each in found]
    injected = {name for each in adapted for name in each.hidden}
    if name := min(inject.keys() - injected, default=""):
        raise InvalidInput(
            f'`inject` names "{name}", which no tool marks as injected. {suggest(name, injected)}'
        )
    return adapt(adapted, common, options)


class _LangChainTool(ForeignTool):
    def __init__(self, tool: BaseTool, inject: Mapping[str, FromContext], deps: FromContext | None) -> None:
        self.name, self.description, self._tool, self._deps = tool.name, tool.description, tool, deps
        injected = {name: hint for name, hint in _hints(tool).items() if find_injected(hint)}
        self._sources = {
            name: source
            for name, hint in injected.items()
            if (source := inject.get(name) or self._source(name, hint))
        }
        self.hidden = injected.keys()
        # LangChain leaves some injected arguments in the schema, such as an optional one.
        self.schema = copy.deepcopy(convert_to_openai_function(tool).get("parameters", {}))
        for name in injected:
            self.schema.get("properties", {}).pop(name, None)
        if "required" in self.schema:
            self.schema["required"] = [name for name in self.schema["required"] if name not in injected]

    def _source(self, name: str, hint: Any) -> FromContext | None:
        """What fills in an argument that has one clear meaning. None if LangChain does that itself."""
        for part in (hint, *get_args(hint)):
            kind = get_origin(part) or part
            if kind is InjectedToolCallId or isinstance(kind, InjectedToolCallId):
                return lambda ctx: ctx.idempotency_key
            if getattr(kind, "__name__", "") == "ToolRuntime":
                return lambda ctx, kind=kind: self._runtime(kind, ctx)  # type: ignore[misc]
            if name in ("run_manager", "callbacks") or hint is RunnableConfig:
                return None
            if kind is RunnableConfig:
                return _config
        raise InvalidInput(
            f'Tool "{self.name}" has the injected argument "{name}", which the model must not set. '
            f'Say where it comes from, as in inject={{"{name}": lambda ctx: ctx.context["{name}"]}}.'
        )

    async def _runtime(self, kind: Any, ctx: ToolContext) -> Any:
        return kind(
            state={},
            context=await deps_of(ctx, self._deps),
            config=_config(ctx),
            stream_writer=lambda _: None,
            tool_call_id=ctx.idempotency_key,
            store=None,
        )

    async def call(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        tool = self._tool
        filled = {name: await call_function(source, ctx) for name, source in self._sources.items()}
        call = {"type": "tool_call", "name": self.name, "id": ctx.idempotency_key, "args": arguments | filled}
        # LangChain would run a sync tool in the loop's few shared threads, where its time runs out unstarted.
        is_async = getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun)
        try:
            message = await call_function(tool.ainvoke if is_async else tool.invoke, call, _config(ctx))
        except ToolException as error:
            raise ToolError(str(error)) from error
        if not isinstance(message, ToolMessage):
            raise ToolError(
                f"The tool ran, but its {type(message).__name__} needs a LangGraph graph to take effect."
            )
        if message.status == "error":
            raise ToolError(message.text)
        parts = [message.content] if isinstance(message.content, str) else list(map(_part, message.content))
        if message.artifact is not None:
            parts.append(file(render(message.artifact).encode(), name="artifact"))
        return joined(parts)


def _config(ctx: ToolContext) -> RunnableConfig:
    return {
        "configurable": {"thread_id": ctx.run_id, **(ctx.context if isinstance(ctx.context, dict) else {})}
    }


def _hints(tool: BaseTool) -> dict[str, Any]:
    """The types of the arguments. Either the schema or the function may mark one as injected."""
    hints: dict[str, Any] = {}
    if isinstance(tool.args_schema, type):
        hints |= get_all_basemodel_annotations(tool.args_schema)
    functions = [getattr(tool, name, None) for name in ("func", "coroutine")]
    for function in filter(None, functions if any(functions) else [tool._run, tool._arun]):
        hints |= {name: hint for name, hint in hints_of(function).items() if find_injected(hint)}
    return hints


def _part(block: Any) -> Any:
    match block:
        case {"type": "text", "text": str(text)}:
            return text
        case {"base64": str(data)} | {"source_type": "base64", "data": str(data)}:
            return file(data, block.get("mime_type"))
        case {"image_url": {"url": str(url)}} if url.startswith("data:"):
            return file(url)
    return block
