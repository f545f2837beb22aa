"""What a tool is, and the decorator that makes one from a function."""

import dataclasses
import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, Literal, ParamSpec, TypedDict, TypeVar, Unpack, overload

from outlast.base.errors import InvalidInput
from outlast.base.extras import require
from outlast.base.records import as_duration
from outlast.core.context.messages import ToolSpec
from outlast.core.policy.rules import Subject

from .context import ToolContext
from .frameworks import refuse_unadapted
from .signature import FunctionSignature, Signature, hidden_parameters
from .threads import call_function

P = ParamSpec("P")
R = TypeVar("R", covariant=True)

TIMEOUT = timedelta(seconds=120)
QUICK_TIMEOUT = timedelta(seconds=5)


@dataclass(frozen=True, kw_only=True)
class Intent:
    """What a call would do, worked out before it runs and again just before it starts.

    Attributes:
        subjects: What the policy judges. With none, it judges `tool:NAME`.
        doubt: Why a person must look at the call whatever the rules allow.
        preview: Works out what an approver should see beside the arguments, such as a diff.
        read_only: This call changes nothing and reaches no network, whatever the tool's other calls do.
    """

    subjects: tuple[Subject, ...] = ()
    doubt: str | None = None
    preview: Callable[[], str] | None = None
    read_only: bool = False


@dataclass(frozen=True, kw_only=True)
class Tool(Generic[P, R]):
    """A function that a model can call. It can still be called as the plain function.

    `intent` and `ask_if` take the context and then the validated arguments by name. A tool with a `request`
    puts its function's text to a person, whose decision is the result. Change a label with `replace`.
    An agent that has the tool has its `companions` too.
    """

    function: Callable[P, R]
    signature: Signature
    name: str
    read_only: bool = False
    idempotent: bool = False
    repeatable: bool = False
    quick: bool = False
    private: bool = True
    untrusted: bool = False
    sends: bool = True
    timeout: timedelta = TIMEOUT
    interruptible: bool = False
    needs_workspace: bool = False
    ask_if: Callable[..., Any] | None = None
    intent: Callable[..., Any] | None = None
    instructions: str | Callable[[ToolContext], Any] | None = None
    request: Literal["question", "plan"] | None = None
    delegates: bool = False
    companions: tuple["Tool[..., Any]", ...] = ()
    spec: ToolSpec = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", self.name):
            raise InvalidInput(f'Tool "{self.name}" needs a name of 1 to 64 letters, digits, "_" or "-".')
        object.__setattr__(self, "timeout", as_duration(self.timeout, f'The timeout of tool "{self.name}"'))
        if self.quick and (not self.read_only or self.timeout > QUICK_TIMEOUT):
            raise InvalidInput(f'Tool "{self.name}" is quick, so it must be read_only and take 5 s at most.')
        spec = ToolSpec(
            name=self.name, description=self.signature.description, parameters=self.signature.schema
        )
        object.__setattr__(self, "spec", spec)

    @staticmethod
    def from_schema(
        function: Callable[..., Any],
        schema: dict[str, Any],
        *,
        description: str = "",
        **options: "Unpack[Options]",
    ) -> "Tool[..., Any]":
        """Make a tool from a JSON schema and a function that takes the checked arguments by name.

        The options are those of `tool`. Without a `description`, the model gets the function's docstring.
        """
        require("schemas", "Tool.from_schema")
        from .schemas import LocalSchemaSignature

        settings = with_defaults(function, options)
        name = settings["name"]
        description = description or inspect.getdoc(getattr(function, "func", function)) or ""
        signature = LocalSchemaSignature(name, description, schema, *hidden_parameters(function, name))
        return Tool(function=function, signature=signature, **settings)

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    @property
    def safe_to_rerun(self) -> bool:
        """Whether it is safe to run again when nobody knows how far the last attempt got."""
        return self.read_only or self.idempotent

    @property
    def must_not_repeat(self) -> bool:
        """Whether the same call twice is two side effects, of which the second is probably a mistake."""
        return not (self.safe_to_rerun or self.repeatable)

    async def inspect(self, ctx: ToolContext, arguments: dict[str, Any]) -> Intent:
        intent: Intent = await call_function(self.intent, ctx, **arguments) if self.intent else Intent()
        return intent

    def replace(self, **changes: Any) -> "Tool[P, R]":
        """A copy with other options, as in `fetch().replace(private=True)`."""
        return dataclasses.replace(self, **changes)

    async def run(self, ctx: ToolContext, arguments: dict[str, Any]) -> Any:
        return await call_function(self.function, **arguments, **dict.fromkeys(self.signature.contexts, ctx))


class Options(TypedDict, total=False):
    name: str
    read_only: bool
    idempotent: bool
    repeatable: bool
    quick: bool
    private: bool
    untrusted: bool
    sends: bool
    timeout: timedelta | float | str
    interruptible: bool
    needs_workspace: bool
    ask_if: Callable[..., Any]
    intent: Callable[..., Any]
    instructions: str | Callable[[ToolContext], Any]


@overload
def tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]: ...
@overload
def tool(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
def tool(function: Callable[..., Any] | None = None, /, **options: Unpack[Options]) -> Any:
    """Make a tool from a sync or async function. Its type hints and docstring describe it to the model.

    Args:
        name: The name that the model sees. Unset: the function's.
        read_only: It changes nothing, so it is allowed by default, runs beside others and may run again.
        idempotent: Running it twice is the same as running it once, so it may run again after a crash.
        repeatable: Making the same call again is ordinary. Otherwise a repeat of a side effect asks a person.
        quick: A read-only tool of at most 5 s. Even its first call starts as a local activity.
        private: Its results are private data. Unset: true.
        untrusted: Its results may hold a stranger's words.
        sends: It can carry data out. Unset: true unless it is read-only.
        timeout: Unset: 120 s, or 5 s when quick.
        interruptible: Cancel this async tool when its run stops or its time is up. Unset: only read-only
            and idempotent tools are cancelled, and others are left to finish.
        ask_if: `ask_if(ctx, **arguments)`. True asks a person, an `Approval` says who, and false allows
            the call. If it raises, the call does not run.
        instructions: Text for the system prompt, or `instructions(ctx)` that returns it. A run takes it once,
            and keeps it. What a `private` tool's function returns is private data.
    """
    if function is None:
        return lambda function: tool(function, **options)
    if _activity_definition(function):
        return activity_tool(function, **options)
    settings = with_defaults(function, options)
    return Tool(function=function, signature=FunctionSignature(function), **settings)


def with_defaults(function: Callable[..., Any], options: Options) -> dict[str, Any]:
    """The options as the fields of this function's `Tool`."""
    refuse_unadapted(function)
    if (
        not callable(function)
        or inspect.isgeneratorfunction(function)
        or inspect.isasyncgenfunction(function)
    ):
        raise InvalidInput(f"@tool needs a function that returns its result, not {function!r}.")
    return {
        "name": getattr(getattr(function, "func", function), "__name__", ""),
        "sends": not options.get("read_only"),
        "timeout": QUICK_TIMEOUT if options.get("quick") else TIMEOUT,
        **options,
    }


def activity_tool(function: Callable[P, R], /, **options: Unpack[Options]) -> Tool[P, R]:
    """Make a tool from an `@activity.defn` function or bound method. The options are those of `tool`.

    It is called in the worker, under the same policy and journal as any tool. The fields of a lone
    dataclass or pydantic parameter are the tool's arguments.
    """
    from .activities import RecordFields, adapt  # It imports Temporal, which other tools need not wait for.

    if not (name := getattr(_activity_definition(function), "name", None)):
        raise InvalidInput(f"activity_tool needs a named @activity.defn function, not {function!r}.")
    options.setdefault("name", valid_name(name))
    safe = bool(options.get("read_only") or options.get("idempotent"))
    made: Tool[P, R] = tool(adapt(function, name, safe_to_rerun=safe), **options)
    return made.replace(signature=RecordFields.of(made.signature))


def valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _activity_definition(function: object) -> object:
    """Temporal has no public way to tell an activity or to read its name, so this reads its private mark."""
    return getattr(function, "__temporal_activity_definition", None)
