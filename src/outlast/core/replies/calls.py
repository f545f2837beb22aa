"""The calls that a model writes."""

import json
from typing import NoReturn

from pydantic import JsonValue

from outlast.base.errors import InvalidInput
from outlast.base.limits import MAX_NESTING, MAX_TEXT, too_deep
from outlast.base.text import canonical, digest, scrub_json

MAX_CALLS_A_TURN = 500


class MalformedArguments(InvalidInput):
    """The arguments are not a JSON object."""


def read_arguments(text: str) -> dict[str, JsonValue]:
    if len(text) > MAX_TEXT:
        raise InvalidInput(f"The arguments are longer than {MAX_TEXT:,} characters. Send less in one call.")
    try:
        arguments = json.loads(text.strip() or "{}", parse_constant=_refuse, parse_float=_finite)
        if isinstance(arguments, str) and arguments.lstrip().startswith("{"):
            # Some models encode the whole object twice.
            arguments = json.loads(arguments, parse_constant=_refuse, parse_float=_finite)
    except (ValueError, RecursionError) as error:
        raise MalformedArguments(f"The arguments are not valid JSON: {error}") from None
    if not isinstance(arguments, dict):
        raise MalformedArguments("The arguments must be a JSON object.")
    if too_deep(arguments):
        raise InvalidInput(f"The arguments are nested more than {MAX_NESTING} deep.")
    scrubbed: dict[str, JsonValue] = scrub_json(arguments)
    return scrubbed


def call_key(tool: str, arguments: str) -> str:
    """The same for calls that differ only in spacing or the order of keys."""
    try:
        return digest(tool, canonical(read_arguments(arguments)))
    except InvalidInput:
        return digest(tool, arguments)


def late_note(result: str) -> str:
    return f"The call has since finished. Its result: {result}"


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON number")


def _finite(text: str) -> float:
    return number if abs(number := float(text)) != float("inf") else _refuse(text)
