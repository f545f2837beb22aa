"""A tool's parameters: the schema that the model sees, and the validation of what it sends."""

import inspect
import json
import re
from collections.abc import Callable, Collection, Iterable
from functools import partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Literal, Protocol, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel, ConfigDict, Field, JsonValue, ValidationError, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue

from outlast.base.errors import InvalidInput
from outlast.base.records import explain
from outlast.base.text import clip, describe, scrub_json, suggest

from .context import ToolContext
from .decoding import decode_arguments
from .docstrings import read_docstring

_CONFIG = ConfigDict(extra="forbid", allow_inf_nan=False)
_NOT_A_NUMBER = re.compile(r'true|false|"\s*[+-]?(nan|inf|infinity)\s*"', re.IGNORECASE)


class Signature(Protocol):
    @property
    def description(self) -> str: ...

    @property
    def schema(self) -> dict[str, JsonValue]:
        """The JSON schema of the arguments."""

    @property
    def contexts(self) -> tuple[str, ...]:
        """The parameters that receive the `ToolContext`."""

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        """The arguments as the function takes them, defaults included, or `InvalidInput` with the cause."""


class FunctionSignature:
    """The signature of a Python function. What a `partial` has bound is hidden from the model.

    It is `plain` when its types are all built in, so that validating runs none of the user's code.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        source, hidden = _unwrap(function)
        name = getattr(source, "__name__", type(source).__name__)
        self.description, notes = read_docstring(inspect.getdoc(source) or "")
        self.contexts: tuple[str, ...] = ()
        self._fields: dict[str, Any] = {}
        for parameter in inspect.signature(function).parameters.values():
            if parameter.name in hidden:
                continue
            hint = _hint(name, parameter, source)
            if _is_context(hint):
                self.contexts += (parameter.name,)
            else:
                default = ... if parameter.default is parameter.empty else parameter.default
                self._fields[parameter.name] = hint, default
        self.plain = all(_is_plain(hint) for hint, _ in self._fields.values())
        try:
            self._model, schema = _build(self._fields)
        except Exception as error:
            raise _blame(name, self._fields, error) from error
        for key, note in notes.items():
            schema["properties"].get(key, {}).setdefault("description", note)
        self.schema: dict[str, JsonValue] = schema

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        refuse_unknown(arguments, self._fields)
        arguments = decode_arguments(arguments, self.schema)
        try:
            text = json.dumps(scrub_json(arguments), allow_nan=False)
        except ValueError:
            raise InvalidInput("The arguments hold a number that is not finite, or is too long.") from None
        except RecursionError:
            raise InvalidInput("The arguments are nested too deeply.") from None
        try:
            if _NOT_A_NUMBER.search(text):
                self._refuse_false_numbers(text)
            values = self._model.model_validate_json(text)
        except ValidationError as error:
            raise InvalidInput(f"The arguments are not valid: {explain(error)}") from None
        except InvalidInput:
            raise
        except Exception as error:
            raise InvalidInput(f"The arguments could not be checked: {describe(error)}") from error
        return {key: getattr(values, f"p{at}") for at, key in enumerate(self._fields)}

    def _refuse_false_numbers(self, text: str) -> None:
        """Lax validation reads "3" as 3, which helps, but also true as 1. A strict pass finds those."""
        try:
            self._model.model_validate_json(text, strict=True)
        except ValidationError as error:
            for problem in error.errors():
                numeric = problem["type"] in ("int_type", "float_type", "time_delta_type")
                if numeric and _NOT_A_NUMBER.fullmatch(given := json.dumps(problem["input"], default=str)):
                    place = clip(".".join(map(str, problem["loc"])), 200)
                    raise InvalidInput(
                        f"The arguments are not valid: {place}: {given} is not a number"
                    ) from None


def refuse_unknown(arguments: Iterable[str], known: Collection[str]) -> None:
    for key in arguments:
        if key not in known:
            raise InvalidInput(f'Unknown argument "{clip(key, 80)}". {suggest(key, known)}')


class _PlainSchema(GenerateJsonSchema):
    """Titles repeat the names and a null default repeats `required`, at a cost in every prompt."""

    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> JsonSchemaValue:
        generated = super().generate(schema, mode)
        for part in (generated, *generated.get("$defs", {}).values()):
            part.pop("title", None)
            for field in part.get("properties", {}).values():
                if field.get("default", ...) is None:
                    del field["default"]
        return generated


def _build(fields: dict[str, Any]) -> tuple[type[BaseModel], JsonSchemaValue]:
    """Fields are numbered, with the parameter as alias, so that no name can clash with pydantic's."""
    numbered: dict[str, Any] = {
        f"p{at}": (Annotated[hint, Field(validation_alias=key)], default)
        for at, (key, (hint, default)) in enumerate(fields.items())
    }
    model = create_model("Arguments", __config__=_CONFIG, **numbered)
    return model, model.model_json_schema(schema_generator=_PlainSchema)


def _blame(name: str, fields: dict[str, Any], error: Exception) -> InvalidInput:
    for key, field in fields.items():
        try:
            _build({key: field})
        except Exception:
            return InvalidInput(
                f'Parameter "{key}" of tool "{name}" has a type that JSON cannot carry: {field[0]!r}. '
                "Use plain types, a dataclass or a pydantic model; live objects come from ToolContext.deps."
            )
    return InvalidInput(f'The parameters of tool "{name}" have no JSON schema: {describe(error)}')


def _unwrap(function: Callable[..., Any]) -> tuple[Any, set[str]]:
    bound: set[str] = set()
    while isinstance(function := inspect.unwrap(function, stop=lambda f: isinstance(f, partial)), partial):
        bound |= function.keywords.keys()
        function = function.func
    return function, bound


def _hint(name: str, parameter: inspect.Parameter, source: Any) -> Any:
    """Hints are resolved one by one, so that the result's type may be imported for type checking only."""
    where = f'Parameter "{parameter.name}" of tool "{name}"'
    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise InvalidInput(
            f"{where} is {parameter.kind.description}. A model passes each argument by its own name."
        )
    if parameter.annotation is parameter.empty:
        return Any
    scope = getattr(source, "__globals__", None) or getattr(inspect.getmodule(source), "__dict__", {})
    holder = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, {"ToolContext": ToolContext, **scope}, include_extras=True)["hint"]
    except Exception as error:
        raise InvalidInput(
            f"{where} has a type that cannot be found ({describe(error)}). "
            "Define or import it at the top level of the module, above the tool."
        ) from error


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType):
        return any(_is_context(part) for part in get_args(hint))
    return (get_origin(hint) or hint) is ToolContext


def _is_plain(hint: Any) -> bool:
    if get_origin(hint) in (Annotated, Union, UnionType, list, dict):
        return all(map(_is_plain, get_args(hint)))
    return (
        hint in (str, int, float, bool, type(None))
        or isinstance(hint, FieldInfo)
        or get_origin(hint) is Literal
    )
