"""Recognising other frameworks' tools and injected parameters, without importing those frameworks."""

import re
from collections.abc import Iterator
from typing import Any, ForwardRef, Literal, get_args, get_origin, get_type_hints

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from outlast.base.errors import InvalidInput

# By package, the types of what a framework gives a tool. A class with one of them as a base counts too.
_INJECTED = {
    "agents": {"RunContextWrapper"},
    "fastapi": {"Depends"},
    "fastmcp": {"Context"},
    "google": {"ReadonlyContext"},
    "langchain_core": {"InjectedToolArg", "_DirectlyInjectedToolArg", "RunnableConfig", "BaseRunManager"},
    "langgraph": {"Runtime", "BaseStore"},
    "mcp": {"Context"},
    "outlast": {"ToolContext"},
    "pydantic_ai": {"RunContext"},
}
_INJECTED_NAME = re.compile(r"\b(RunContext(Wrapper)?|Tool(Context|Runtime)|RunnableConfig|Injected\w+)\b")

_ADAPTERS = {
    ("agents", "FunctionTool"): "openai_agents.tools",
    ("langchain_core", "BaseTool"): "langchain.tools",
    ("langchain_core", "BaseToolkit"): "langchain.tools",
    ("pydantic_ai", "Tool"): "pydantic_ai.tools",
    ("pydantic_ai", "AbstractToolset"): "pydantic_ai.tools",
}
_TOOL_ADAPTERS = {package: name for (package, _), name in _ADAPTERS.items()}
_TOOL_ADAPTERS["langgraph"] = "langchain.tools"


def refuse_unadapted(item: object) -> None:
    """Raise an error that names the adapter, if this is another framework's tool."""
    for known in _lineage(type(item)):
        if adapter := _ADAPTERS.get(known):
            raise InvalidInput(
                f"A {type(item).__name__} of the package {known[0]} needs its adapter. "
                f"Pass it through outlast.adapters.{adapter}(...)."
            )


def refuse_injected(hint: Any, where: str) -> None:
    """Raise an error that says what to write, if the hint holds something that a model must not set."""
    if (found := find_injected(hint)) is None:
        return
    package, name = found
    advice = "Take a parameter `ctx: outlast.ToolContext` instead, and read ctx.context or ctx.deps."
    if adapter := _TOOL_ADAPTERS.get(package):
        advice += f" Or make it that framework's tool, and pass it through outlast.adapters.{adapter}(...)."
    raise InvalidInput(f"{where} has {name} in its type, so the model must not set it. {advice}")


def find_injected(hint: Any) -> tuple[str, str] | None:
    """The package and name of an injected type anywhere in a hint, nested models included."""
    waiting, seen = [hint], {}
    while waiting:
        if id(part := waiting.pop()) in seen:
            continue
        seen[id(part)] = part
        if isinstance(part, ForwardRef) and (named := _INJECTED_NAME.search(part.__forward_arg__)):
            return "", named[0]
        kind = part if isinstance(part, type) else type(part)
        if any(name in _INJECTED.get(package, ()) for package, name in _lineage(kind)):
            return _lineage(kind)[0]
        waiting += _parts(part)
    return None


def _lineage(kind: type) -> list[tuple[str, str]]:
    return [(str(each.__module__).partition(".")[0], each.__name__) for each in kind.__mro__]


def _parts(hint: Any) -> Iterator[Any]:
    if (origin := get_origin(hint)) is not None:
        yield from () if origin is Literal else (origin, *get_args(hint))
    elif isinstance(hint, FieldInfo):
        yield from (hint.annotation, *hint.metadata)
    elif isinstance(hint, type):
        yield from getattr(hint, "__orig_bases__", ())
        yield from _fields(hint)
    elif type(hint).__module__ in ("typing", "typing_extensions", "dataclasses"):
        # What a type alias, a NewType, a type variable and an InitVar stand for.
        yield from (getattr(hint, name, None) for name in ("__value__", "__supertype__", "__bound__", "type"))


def _fields(kind: type) -> list[Any]:
    if issubclass(kind, BaseModel):
        if not kind.__pydantic_complete__:
            kind.model_rebuild(raise_errors=False)
        return list(kind.model_fields.values())
    try:
        return list(get_type_hints(kind, include_extras=True).values())
    except Exception:
        written = (each for base in kind.__mro__ for each in getattr(base, "__annotations__", {}).values())
        return [ForwardRef(repr(each)) if isinstance(each, str) else each for each in written]
