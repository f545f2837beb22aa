"""A copy of a Pydantic AI toolset that can be listed with no run, and that says which calls need approval."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from pydantic_ai import RunContext, ToolDefinition, toolsets
from pydantic_ai.models.test import TestModel
from pydantic_ai.toolsets import AbstractToolset
from pydantic_ai.usage import RunUsage

from outlast.adapters._common import check_parameters, hints_of
from outlast.base.errors import ToolError
from outlast.toolkit.threads import call_function

APPROVALS = "outlast_approvals"
"""The key, in a definition's metadata, of the functions of the toolsets that may want it approved."""

_NO_RUN = object()


class _NeedsRun(ToolError):
    pass


class _NoRun:
    """The context while a worker lists tools. A function that reads it is left until a call is made."""

    def __getattr__(self, name: str) -> Any:
        raise _NeedsRun(
            "A function builds the toolset from a run's context, but a worker lists tools once for all. "
            "Give the toolset itself, with `filtered` to limit it by run."
        )


def run_context(deps: Any = _NO_RUN, **fields: Any) -> RunContext[Any]:
    return RunContext(deps=deps, model=TestModel(model_name="outlast"), usage=RunUsage(), **fields)


def listable(toolset: AbstractToolset[Any]) -> AbstractToolset[Any]:
    made: Any = copy.copy(toolset)
    if isinstance(toolset, toolsets.WrapperToolset):
        made.wrapped = listable(toolset.wrapped)
    match toolset:
        case toolsets.CombinedToolset():
            made.toolsets = [listable(each) for each in toolset.toolsets]
        case toolsets.FunctionToolset():
            made.tools, made.timeout = {name: copy.copy(tool) for name, tool in toolset.tools.items()}, None
            for tool in made.tools.values():
                check_parameters(tool.name, list(hints_of(tool.function).items())[tool.takes_ctx :])
                tool.prepare = tool.prepare and partial(_unless_unknown, tool.prepare)
                tool.timeout = tool.timeout or toolset.timeout
        case toolsets.FilteredToolset():
            made.filter_func = partial(_unless_unknown, toolset.filter_func)
        case toolsets.PreparedToolset():
            made.prepare_func = partial(_unless_unknown, toolset.prepare_func)
        case toolsets.DynamicToolset():
            made.toolset_func = partial(_build, toolset.toolset_func)
        case toolsets.ApprovalRequiredToolset():
            made.wrapped = made.wrapped.prepared(partial(_mark, toolset.approval_required_func))
        case _ if not isinstance(toolset, toolsets.WrapperToolset):
            return toolset
    listed: AbstractToolset[Any] = made
    return listed


async def _unless_unknown(function: Callable[..., Any], ctx: RunContext[Any], definitions: Any) -> Any:
    try:
        return await call_function(function, _NoRun() if ctx.deps is _NO_RUN else ctx, _copied(definitions))
    except _NeedsRun:
        return definitions


def _copied(definitions: Any) -> Any:
    """A `prepare` may change a schema in place, which every run shares."""
    if isinstance(definitions, list):
        return [_copied(each) for each in definitions]
    return replace(definitions, parameters_json_schema=copy.deepcopy(definitions.parameters_json_schema))


async def _build(function: Callable[..., Any], ctx: RunContext[Any]) -> AbstractToolset[Any] | None:
    built = await call_function(function, _NoRun() if ctx.deps is _NO_RUN else ctx)
    return built and listable(built)


def _mark(asks: Callable[..., bool], _: RunContext[Any], found: list[ToolDefinition]) -> list[ToolDefinition]:
    def marked(definition: ToolDefinition) -> ToolDefinition:
        metadata = definition.metadata or {}
        return replace(
            definition, metadata={**metadata, APPROVALS: [*metadata.get(APPROVALS, ()), (asks, definition)]}
        )

    return list(map(marked, found))
