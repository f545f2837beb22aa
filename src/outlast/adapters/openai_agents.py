"""Function tools of the OpenAI Agents SDK."""

import copy
import json
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from outlast.base.errors import NotReady, ToolError
from outlast.base.extras import require

require("openai-agents", "The adapter for the OpenAI Agents SDK")

import agents
from agents.tool import resolve_function_tool_failure_error_function, set_function_tool_failure_error_function
from agents.tool_context import ToolContext as AgentsContext

from outlast.toolkit.context import ToolContext
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Options, Tool

from ._common import (
    ForeignTool,
    FromContext,
    adapt,
    check_from_context,
    check_options,
    check_parameters,
    deps_of,
    file,
    flatten,
    hints_of,
    joined,
)

__all__ = ["tools"]


def tools(
    *items: agents.FunctionTool | Iterable[agents.Tool],
    deps: FromContext | None = None,
    options: Mapping[str, Options] | None = None,
    **common: Unpack[Options],
) -> list[Tool[..., Any]]:
    """Function tools, for an agent's `tools`. Other keywords are the options of `tool`, for all of them.

    Args:
        deps: Takes the `ToolContext` and returns what the tools get as `ctx.context`. Unset: `ctx.deps`.
        options: The options of single tools, by name.
    """
    check_options(common, options)
    check_from_context(deps, "`deps`")
    found: Iterable[agents.FunctionTool] = flatten(
        items, agents.FunctionTool, "function tools, such as @function_tool makes"
    )
    adapted = [_FunctionTool(each, deps) for each in found]
    made = adapt(adapted, common, options)
    return [tool for tool, each in zip(made, adapted, strict=True) if each.tool.is_enabled]


class _FunctionTool(ForeignTool):
    def __init__(self, tool: agents.FunctionTool, deps: FromContext | None) -> None:
        self.name, self.description, self.schema = tool.name, tool.description, tool.params_json_schema
        self.timeout, self._deps = tool.timeout_seconds, deps
        hints = hints_of(tool.__wrapped__) if hasattr(tool, "__wrapped__") else {}
        check_parameters(
            self.name, [each for each in hints.items() if each[0] in self.schema.get("properties", ())]
        )
        # The SDK turns an exception into an ordinary result, which would be recorded as a success.
        self.tool = set_function_tool_failure_error_function(copy.copy(tool), None)
        explain = resolve_function_tool_failure_error_function(tool)
        self._explain = None if explain is agents.default_tool_error_function else explain
        self._agent: agents.Agent[Any] = agents.Agent(name="outlast", tools=[tool])

    async def needs_approval(self, ctx: ToolContext, arguments: dict[str, Any]) -> bool:
        context, enabled, asks = (
            await self._context(ctx, arguments),
            self.tool.is_enabled,
            self.tool.needs_approval,
        )
        if callable(enabled) and not await call_function(enabled, context, self._agent):
            raise self.unavailable()
        if not callable(asks):
            return asks
        # As in the SDK, a person is asked when defaults or validators change what the function would judge.
        prepare = getattr(self.tool.on_invoke_tool, "prepare_arguments", None)
        if prepare and (prepared := prepare(context.tool_arguments, self.name)) and not prepared.unchanged:
            return True
        return bool(await call_function(asks, context, copy.deepcopy(arguments), context.tool_call_id))

    async def call(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        context = await self._context(ctx, arguments)
        for before in self.tool.tool_input_guardrails or ():
            _obey(
                await before.run(agents.ToolInputGuardrailData(context, self._agent)), "The call was not made"
            )
        try:
            output = await self.tool.on_invoke_tool(context, context.tool_arguments)
        except Exception as error:
            if not self._explain or isinstance(error, ToolError | NotReady):
                raise
            await self._check(context, said := await call_function(self._explain, context, error))
            raise ToolError(said) from error
        await self._check(context, output)
        parts = [_part(each) for each in (output if isinstance(output, list | tuple) else [output])]
        return joined(parts) if parts and None not in parts else output

    async def _check(self, context: AgentsContext[Any], output: Any) -> None:
        for after in self.tool.tool_output_guardrails or ():
            verdict = await after.run(agents.ToolOutputGuardrailData(context, self._agent, output))
            _obey(verdict, "The call was made, but its result is withheld")

    async def _context(self, ctx: ToolContext, arguments: dict[str, Any]) -> AgentsContext[Any]:
        return AgentsContext(
            await deps_of(ctx, self._deps),
            tool_name=self.name,
            tool_call_id=ctx.idempotency_key,
            tool_arguments=json.dumps(arguments),
            agent=self._agent,
        )


def _obey(verdict: agents.ToolGuardrailFunctionOutput, consequence: str) -> None:
    if verdict.behavior["type"] != "allow":
        raise ToolError(f"{consequence}: {verdict.behavior.get('message', 'a guardrail refused it.')}")


def _part(output: Any) -> Any:
    """One of the SDK's structured outputs, as an object or a dict. None for any other value."""
    structured = agents.ToolOutputText | agents.ToolOutputImage | agents.ToolOutputFileContent
    match output.model_dump(exclude_none=True) if isinstance(output, structured) else output:
        case {"type": "text", "text": str(text), **rest} if not rest:
            return text
        case {"type": "image", "image_url": str(url)}:
            return file(url) if url.startswith("data:") else url
        case {"type": "file", "file_data": str(data), "filename": str(name)}:
            return file(data, name=name)
        case {"type": "file", "file_data": str(data)}:
            return file(data)
    return None
