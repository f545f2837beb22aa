"""Reading a list or object that a model has sent as a string of JSON."""

import json
from collections.abc import Iterator
from contextlib import suppress
from functools import reduce
from typing import Any
from urllib.parse import unquote

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_NESTING
from outlast.core.replies.calls import read_arguments

Schema = dict[str, Any]
Choices = list[tuple[Schema, frozenset[str]]]
"""The schemas that may apply to a value, each with the types that a value of it can have."""

_TYPES: dict[type, str] = {str: "string", list: "array", dict: "object"}
_ANY = frozenset(_TYPES.values())


def decode_arguments(arguments: dict[str, JsonValue], schema: Schema) -> dict[str, JsonValue]:
    """Decode each string that stands where the schema takes a list or an object, and no string.

    What is decoded is held to the same limits as any arguments. All else is left for validation to judge.
    """
    try:
        decoded = _decode(arguments, _choices([schema], schema), schema, MAX_NESTING)
        return arguments if decoded == arguments else read_arguments(json.dumps(decoded, ensure_ascii=False))
    except RecursionError:
        raise InvalidInput("The arguments are nested too deeply.") from None


def argument_names(schema: Schema) -> set[str] | None:
    """The arguments that a schema names, or None if it says that it takes others too."""
    parts = [part for part, _ in _choices([schema], schema)]
    for part in parts:
        opened = (part.get(word, False) for word in ("additionalProperties", "unevaluatedProperties"))
        if part.get("patternProperties") or any(each is not False for each in opened):
            return None
    return {name for part in parts for word in ("properties", "required") for name in part.get(word, ())}


def _decode(value: Any, choices: Choices, root: Schema, room: int) -> Any:
    if not choices or not room:
        return value
    if isinstance(value, str) and not any("string" in types for _, types in choices):
        with suppress(ValueError):
            decoded = json.loads(value)
            if any(_TYPES.get(type(decoded)) in types for _, types in choices):
                value = decoded
    if not isinstance(value, dict | list):
        return value
    schemas = [schema for schema, types in choices if _TYPES[type(value)] in types]
    known: dict[tuple[int, ...], Choices] = {}

    def decode_part(key: str | int, part: Any) -> Any:
        if not isinstance(part, dict | list) and not (isinstance(part, str) and _may_be_encoded(part)):
            return part
        inner = [each for schema in schemas for each in _inner(schema, key)]
        if (ids := tuple(map(id, inner))) not in known:
            known[ids] = _choices(inner, root)
        return _decode(part, known[ids], root, room - 1)

    if isinstance(value, dict):
        return {key: decode_part(key, part) for key, part in value.items()}
    return [decode_part(at, part) for at, part in enumerate(value)]


def _may_be_encoded(text: str) -> bool:
    return text.lstrip().startswith(("[", "{"))


def _inner(schema: Schema, key: str | int) -> list[Any]:
    """What a schema says of one property or item."""
    if isinstance(key, str):
        if key in schema.get("properties", {}):
            return [schema["properties"][key]]
        return [*schema.get("patternProperties", {}).values(), schema.get("additionalProperties")]
    first, rest = schema.get("prefixItems", []), schema.get("items")
    if isinstance(rest, list):
        first, rest = rest, schema.get("additionalItems")
    return [first[key] if key < len(first) else rest]


def _choices(schemas: list[Any], root: Schema) -> Choices:
    seen: set[tuple[int, frozenset[str]]] = set()

    def spread(schema: Any, types: frozenset[str]) -> Iterator[tuple[Schema, frozenset[str]]]:
        if schema is True:
            yield {}, types
        if not isinstance(schema, dict) or (id(schema), types) in seen:
            return
        seen.add((id(schema), types))
        if named := schema.get("type"):
            types &= {named} if isinstance(named, str) else set(map(str, named))
        branches = [each for word in ("anyOf", "oneOf", "allOf") for each in schema.get(word, ())]
        if "$ref" in schema:
            branches.append(_resolve(schema["$ref"], root))
        # A schema that only joins others leaves it to them whether a string will do.
        yield schema, types - {"string"} if branches else types
        for branch in branches:
            yield from spread(branch, types)

    return [choice for schema in schemas for choice in spread(schema, _ANY)]


def _resolve(reference: str, root: Schema) -> Any:
    """What is not a pointer into this schema may be anything."""
    start, *steps = (step.replace("~1", "/").replace("~0", "~") for step in unquote(reference).split("/"))
    with suppress(LookupError, TypeError, ValueError):
        if start == "#":
            return reduce(lambda at, step: at[int(step) if isinstance(at, list) else step], steps, root)
    return True
