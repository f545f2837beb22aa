"""A Temporal activity that you already have, as a tool."""

import asyncio
import contextlib
import functools
import inspect
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from pydantic import JsonValue
from temporalio import activity
from temporalio.exceptions import ApplicationError
from temporalio.worker import (
    ActivityInboundInterceptor,
    ActivityOutboundInterceptor,
    ExecuteActivityInput,
    Interceptor,
)

from outlast.base.errors import InvalidInput, NotReady, ToolError
from outlast.base.text import canonical
from outlast.core.protocol.steps import RunCall

from .signature import Signature, refuse_unknown
from .threads import is_blocking


def adapt(function: Callable[..., Any], name: str, *, safe_to_rerun: bool) -> Callable[..., Any]:
    """The activity as a function that takes its arguments by name, and fails as a tool does."""
    signature = inspect.signature(function)
    if inspect.isclass(function) or next(iter(signature.parameters), None) == "self":
        raise InvalidInput(f'Activity "{name}" belongs to a class. Take it from an instance.')

    def invoke(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        bound = by_name.bind(*args, **kwargs)
        return function(*bound.args, **bound.kwargs)

    def blocking(*args: Any, **kwargs: Any) -> Any:
        with _failures(safe_to_rerun):
            return invoke(args, kwargs)

    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        with _failures(safe_to_rerun):
            return await invoke(args, kwargs)

    # Temporal passes arguments by position, and a model by name.
    by_name = signature.replace(
        parameters=[
            each.replace(kind=each.POSITIONAL_OR_KEYWORD) if each.kind == each.POSITIONAL_ONLY else each
            for each in signature.parameters.values()
        ]
    )
    wrapper = functools.wraps(function, updated=())(blocking if is_blocking(function) else awaiting)
    vars(wrapper)["__signature__"] = by_name
    return wrapper


@contextlib.contextmanager
def _failures(safe_to_rerun: bool) -> Iterator[None]:
    try:
        yield
    except ApplicationError as error:
        if safe_to_rerun and error.next_retry_delay and not error.non_retryable:
            raise NotReady(error.next_retry_delay, error.message) from error
        raise ToolError(str(error)) from error


class RecordFields:
    """The signature of a function of one record, with the record's fields as the arguments."""

    def __init__(self, whole: Signature, parameter: str, schema: dict[str, Any]) -> None:
        about = schema.pop("description", "")
        self.description, self.contexts, self.schema = whole.description or about, whole.contexts, schema
        self._whole, self._parameter = whole, parameter

    @classmethod
    def of(cls, whole: Signature) -> Signature:
        schema: Any = whole.schema
        match list(schema["properties"].items()):
            case [(parameter, {"$ref": reference})]:
                records, name = schema["$defs"], reference.rpartition("/")[2]
                if "properties" in records[name]:
                    recursive = f'"{reference}"' in canonical(records)
                    used = {key: value for key, value in records.items() if recursive or key != name}
                    return cls(whole, parameter, {**records[name], **({"$defs": used} if used else {})})
        return whole

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        if not self.schema.get("additionalProperties"):
            refuse_unknown(arguments, self.schema["properties"])
        try:
            return self._whole.validate({self._parameter: arguments})
        except InvalidInput as error:
            raise InvalidInput(re.sub(rf"(?<=[:;] ){self._parameter}(\.|: )", "", str(error))) from None


class ToolHeartbeats(Interceptor):
    """Lets a tool call `activity.heartbeat` as an activity would, though it runs inside one of Outlast's."""

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next) if activity.info().activity_type == RunCall.activity else next


@dataclass
class _Details:
    """What a call last gave to `activity.heartbeat`."""

    last: Sequence[Any] = ()


# A call that began in a local activity goes on in that one's context, while a regular one heartbeats for it.
_shared: WeakValueDictionary[tuple[str | None, int], _Details] = WeakValueDictionary()


class _Inbound(ActivityInboundInterceptor):
    def init(self, outbound: ActivityOutboundInterceptor) -> None:
        self._outbound = _Outbound(outbound)
        super().init(self._outbound)

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        info = activity.info()
        details = _Details(info.heartbeat_details)
        self._outbound.details = _shared.setdefault((info.workflow_run_id, input.args[0]["call"]), details)
        return await super().execute_activity(input)


class _Outbound(ActivityOutboundInterceptor):
    details: _Details

    def __init__(self, next: ActivityOutboundInterceptor) -> None:
        super().__init__(next)
        self._loop = asyncio.get_running_loop()

    def heartbeat(self, *details: Any) -> None:
        # Outlast's own heartbeats have no details, and would wipe those that the next attempt resumes from.
        self.details.last = details or self.details.last
        if not self.info().is_local and not self._loop.is_closed():
            self._loop.call_soon_threadsafe(self.next.heartbeat, *self.details.last)
