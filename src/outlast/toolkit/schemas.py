"""A JSON schema as a tool's signature. This module needs the extra `schemas`."""

import re
from collections.abc import Collection, Iterator
from functools import partial
from itertools import islice
from typing import Any

import re2  # type: ignore[import-untyped]
from jsonschema import Draft202012Validator, SchemaError, ValidationError, validators
from pydantic import JsonValue
from referencing import Registry
from referencing.exceptions import Unresolvable

from outlast.base.errors import InvalidInput
from outlast.base.text import clip, scrub, scrub_json

from .decoding import argument_names, decode_arguments
from .signature import refuse_unknown


class SchemaSignature:
    """Raises `InvalidInput` for a schema that is not one. Nothing that a `$ref` names is fetched."""

    contexts: tuple[str, ...] = ()
    _checks_every_pattern = False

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
        pattern = partial(_pattern, self._checks_every_pattern)
        self._validator = extend(kind, {"pattern": pattern})(self.schema, registry=Registry())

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


class LocalSchemaSignature(SchemaSignature):
    """The schema of a function in this process, where no server checks the arguments again.

    The function may have more parameters than the schema shows. So an argument that the schema does not name
    is refused unless the schema says that it takes others, and one that is `hidden` is refused even then.
    """

    _checks_every_pattern = True

    def __init__(
        self,
        name: str,
        description: str,
        schema: dict[str, Any],
        contexts: tuple[str, ...],
        hidden: Collection[str] = (),
    ) -> None:
        if not isinstance(schema, dict) or schema.get("type", "object") != "object":
            raise InvalidInput(f'Tool "{name}" needs the JSON schema of an object, as a dict.')
        try:
            super().__init__(description, schema)
        except InvalidInput as error:
            raise InvalidInput(f'Tool "{name}" cannot be used: {error}') from None
        self.contexts, self._hidden = contexts, {*contexts, *hidden}
        self._names = argument_names(self.schema)
        if shown := sorted(self._hidden & {*schema.get("properties", ()), *(self._names or ())}):
            raise InvalidInput(
                f'The model cannot set "{shown[0]}" of tool "{name}". Take it out of the schema.'
            )

    def validate(self, arguments: dict[str, JsonValue]) -> dict[str, Any]:
        refuse_unknown(arguments, arguments.keys() - self._hidden if self._names is None else self._names)
        return super().validate(arguments)


def _problem(error: ValidationError) -> str:
    place = clip(".".join(map(str, error.absolute_path)), 200)
    # The message begins with the value, however long that is.
    message = error.message if len(error.message) <= 300 else f"{error.message[:100]}…{error.message[-200:]}"
    return f"{place}: {message}" if place else message


def _pattern(
    every: bool, _validator: Any, pattern: str, value: Any, _schema: Any
) -> Iterator[ValidationError]:
    """RE2 takes linear time, so no server's pattern stalls the worker. With `every`, `re` takes the rest."""
    if not isinstance(value, str):
        return
    options = re2.Options()
    options.log_errors = False
    try:
        fits = re2.search(pattern, value, options)
    except re2.error:
        fits = not every or re.search(pattern, value)
    if not fits:
        yield ValidationError(f"{value!r} does not match {pattern!r}")
