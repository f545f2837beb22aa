"""A server's JSON schema as a tool's signature."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import re2  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable

from outlast.base.errors import InvalidInput
from outlast.base.text import clip, scrub, scrub_json
from outlast.toolkit.decoding import decode_arguments


class SchemaSignature:
    """Raises `InvalidInput` for a schema that is not one. Nothing that a `$ref` names is fetched."""

    contexts: tuple[str, ...] = ()

    def __init__(self, description: str, schema: dict[str, Any]) -> None:
        self.description = scrub(description)
        # Some providers refuse `$schema`, and an object with no `properties`.
        self.schema: dict[str, JsonValue] = {"type": "object", "properties": {}, **scrub_json(schema)}
        dialect = {"$schema": str(self.schema.pop("$schema", ""))}
        kind: Any = validators.validator_for(dialect, default=Draft202012Validator)
        try:
            kind.check_schema(self.schema, format_checker=None)
        except SchemaError as error:
            raise InvalidInput(f"its schema is not valid: {clip(error.message, 300)}") from None
        extend: Any = validators.extend
        self._validator = extend(kind, {"pattern": _pattern})(self.schema, registry=Registry())

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        try:
            values: dict[str, Any] = scrub_json(decode_arguments(arguments, self.schema))
            problems = [_problem(each) for each in islice(self._validator.iter_errors(values), 10)]
        except Unresolvable as error:
            raise InvalidInput(
                f'The tool\'s schema refers to "{clip(error.ref, 200)}", which is not part of it.'
            ) from None
        except RecursionError:
            raise InvalidInput("The arguments, or the tool's schema, are nested too deeply.") from None
        if problems:
            raise InvalidInput(f"The arguments are not valid: {'; '.join(problems)}")
        return values


def _problem(error: ValidationError) -> str:
    place = clip(".".join(map(str, error.absolute_path)), 200)
    # The message begins with the value, however long that is.
    message = error.message if len(error.message) <= 300 else f"{error.message[:100]}…{error.message[-200:]}"
    return f"{place}: {message}" if place else message


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """RE2 takes linear time, so no pattern stalls the worker. What it cannot read is left to the server."""
    options = re2.Options()
    options.log_errors = False
    try:
        if isinstance(value, str) and not re2.search(pattern, value, options):
            yield ValidationError(f"{value!r} does not match {pattern!r}")
    except re2.error:
        return
