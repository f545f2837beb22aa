"""Reading what an agent is given as its `tools`."""

import inspect
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

from outlast.base.errors import InvalidInput

from .frameworks import refuse_unadapted
from .tool import Tool, tool
from .toolset import Toolset

ToolItem: TypeAlias = Callable[..., Any] | Toolset | Iterable["ToolItem"]
_CONTEXT = re.compile(r"^(ctx|context|_)$|\bToolContext\b")
# What a tool returns, and a function that gives tools does not.
_RESULT = re.compile(r"'?(list\[)?(str|int|float|bool|None|dict)\b")


def check_gives_tools(function: Callable[..., Any], agent: str) -> None:
    """A tool that lacks its list must not be called as this function, outside the policy."""
    name = getattr(function, "__name__", "function")
    if getattr(function, "__module__", "").startswith("outlast.toolkit"):
        raise InvalidInput(f'Agent "{agent}" needs {name}() as its tools, with brackets.')
    signature = inspect.signature(function)
    required = [each for each in signature.parameters.values() if each.default is each.empty]
    takes_context = len(required) == 1 and (name == "<lambda>" or _CONTEXT.search(str(required[0])))
    if not takes_context or _RESULT.match(inspect.formatannotation(signature.return_annotation)):
        raise InvalidInput(
            f'Agent "{agent}" needs a list as its tools, as in tools=[{name}], '
            "or a function that takes only the ToolContext and returns one."
        )


def flatten(item: ToolItem, agent: str) -> Iterator[Tool[..., Any] | Toolset]:
    refuse_unadapted(item)
    if isinstance(item, Tool | Toolset):
        yield item
    elif callable(item):
        if getattr(item, "__module__", "").startswith("outlast.toolkit"):
            raise InvalidInput(f'Agent "{agent}" needs {item.__name__}() among its tools, with brackets.')
        yield tool(item)
    elif isinstance(item, Iterable) and not isinstance(item, str):
        for inner in item:
            yield from flatten(inner, agent)
    else:
        raise InvalidInput(f'Agent "{agent}" has {item!r} among its tools, which is not a tool.')
