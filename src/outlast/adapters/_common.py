"""What the tool adapters share: options, the context for a framework, and the shape of an adapted tool."""

import base64
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar, get_type_hints

from outlast.base.errors import InvalidInput, ToolError
from outlast.base.media import MAX_MEDIA, Media
from outlast.base.text import clip, suggest
from outlast.toolkit.context import ToolContext
from outlast.toolkit.frameworks import refuse_injected
from outlast.toolkit.schemas import LocalSchemaSignature
from outlast.toolkit.threads import call_function
from outlast.toolkit.tool import Intent, Options, Tool, valid_name, with_defaults

T = TypeVar("T")
FromContext = Callable[[ToolContext], Any]

_CONTEXT = "outlast context"


class ForeignTool(ABC):
    """A framework's tool. `hidden` are the arguments that the framework fills in."""

    name: str
    description: str
    schema: dict[str, Any]
    hidden: Collection[str] = ()
    timeout: float | None = None

    async def needs_approval(self, ctx: ToolContext, arguments: dict[str, Any]) -> bool:
        """Whether the framework wants a person to approve. Raises `ToolError` if it would refuse the call."""
        return False

    @abstractmethod
    async def call(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any: ...

    def unavailable(self) -> ToolError:
        return ToolError(f'Tool "{self.name}" is not available in this run.')


def adapt(
    tools: Sequence[ForeignTool], common: Options, by_name: Mapping[str, Options] | None
) -> list[Tool[..., Any]]:
    by_name, names = by_name or {}, [each.name for each in tools]
    for name in by_name:
        if name not in names:
            raise InvalidInput(
                f'`options` names "{name}", which is not one of the tools. {suggest(name, names)}'
            )
    return [_adapt(each, common | by_name.get(each.name, {})) for each in tools]


def check_options(common: Options, by_name: Mapping[str, Options] | None) -> None:
    for options in (common, *(by_name or {}).values()):
        if not isinstance(options, Mapping):
            raise InvalidInput('`options` has a dict for each tool, as in {"orders": {"read_only": True}}.')
        for key in options:
            if key not in Options.__annotations__:
                raise InvalidInput(f'A tool has no option "{key}". {suggest(key, Options.__annotations__)}')


def _adapt(foreign: ForeignTool, given: Options) -> Tool[..., Any]:
    own_intent = given.get("intent")

    async def call(**arguments: Any) -> Any:
        return await foreign.call(arguments.pop(_CONTEXT), arguments)

    # Not `ask_if`, whose "no" would allow a call that the framework merely has no opinion on.
    async def intent(ctx: ToolContext, /, **arguments: Any) -> Intent:
        asks = await foreign.needs_approval(ctx, arguments)
        found: Intent = await call_function(own_intent, ctx, **arguments) if own_intent else Intent()
        doubt = f'the definition of "{foreign.name}" requires approval' if asks else None
        return replace(found, doubt=found.doubt or doubt)

    options: Options = {"name": valid_name(foreign.name)}
    if foreign.timeout and not given.get("quick"):
        options["timeout"] = foreign.timeout
    options |= given
    options["intent"] = intent
    signature = LocalSchemaSignature(
        foreign.name, foreign.description, foreign.schema, (_CONTEXT,), foreign.hidden
    )
    return Tool(function=call, signature=signature, **with_defaults(call, options))


def flatten(items: object, kind: type[T] | Any, wanted: str) -> Iterator[T]:
    """The items of this kind in nested lists."""
    if isinstance(items, kind):
        yield items
    elif isinstance(items, Iterable) and not isinstance(items, str | Mapping) and not hasattr(items, "name"):
        for item in items:
            yield from flatten(item, kind, wanted)
    else:
        raise InvalidInput(f"This adapter takes {wanted}, not {clip(repr(items), 100)}.")


def hints_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The type of each parameter, in order."""
    resolved: dict[str, Any] = {}
    with suppress(NameError, TypeError):
        resolved = get_type_hints(function, include_extras=True)
    parameters = inspect.signature(function).parameters
    return {name: resolved.get(name, each.annotation) for name, each in parameters.items()}


def check_parameters(tool: str, hints: Iterable[tuple[str, Any]]) -> None:
    """A framework leaves to the model what only another framework would fill in."""
    for name, hint in hints:
        refuse_injected(hint, f'Parameter "{name}" of tool "{tool}"')


def check_from_context(value: object, what: str) -> None:
    if value is not None and not callable(value):
        raise InvalidInput(f"{what} is a function of the ToolContext, such as `lambda ctx: ctx.context`.")


async def deps_of(ctx: ToolContext, deps: FromContext | None) -> Any:
    return await call_function(deps, ctx) if deps else ctx.deps


def file(data: bytes | str, media_type: str | None = None, name: str | None = None) -> Media | str:
    """A file in a result, from bytes, base64 or a data URL. Words stand in for one that cannot be kept."""
    if isinstance(data, str):
        head, _, encoded = data.rpartition(",")
        media_type = media_type or head.removeprefix("data:").partition(";")[0]
        try:
            data = base64.b64decode(encoded)
        except ValueError:
            return "[A file is left out: it is not valid base64.]"
    if len(data) > MAX_MEDIA:
        return f"[A file of {len(data):,} bytes is left out: it is too large.]"
    return Media(data=data, media_type=media_type or "application/octet-stream", name=name and name[:255])


def joined(parts: list[Any]) -> Any:
    """Parts of one result, in the form that the runtime shows one below another."""
    return "\n".join(parts) if parts and all(isinstance(part, str) for part in parts) else parts
