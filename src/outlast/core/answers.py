"""Answers of a given type."""

import contextlib
import json
import re
from typing import Any

from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError

from .base import explain
from .errors import InvalidInput
from .text import canonical, scrub_json


class AnswerType:
    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            schema = canonical(self._adapter.json_schema())
        except PydanticUserError:
            raise InvalidInput(f"{kind!r} has no JSON schema, so it cannot be an agent's output.") from None
        self.instructions = f"Your final answer must be only JSON that fits this schema: {schema}"

    def read(self, text: str) -> Any:
        """The answer as the type. Models like to fence JSON, so one fenced block stands for the whole."""
        _, *fenced = re.split(r"^[ \t]*```\w*[ \t\r]*$", text, flags=re.MULTILINE)
        text = fenced[0] if len(fenced) == 2 else text
        with contextlib.suppress(ValueError, RecursionError):
            text = json.dumps(scrub_json(json.loads(text)))
        try:
            return self._adapter.validate_json(text)
        except ValidationError as error:
            raise InvalidInput(f"The answer does not fit its schema: {explain(error)}") from None

    def to_json(self, value: Any) -> JsonValue:
        dumped: JsonValue = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
        return dumped
