"""Answers of a given type."""

import contextlib
import json
import re
from typing import Any

from pydantic import JsonValue, PydanticUserError, TypeAdapter, ValidationError

from outlast.base.errors import InvalidInput
from outlast.base.records import explain
from outlast.base.text import canonical, scrub_json
from outlast.core.protocol.outcomes import Done, RunResult, Verdict

from .embedded_json import embedded_json


class AnswerType:
    """`fields` has the names of the fields at every depth."""

    def __init__(self, kind: Any) -> None:
        try:
            self._adapter: TypeAdapter[Any] = TypeAdapter(kind)
            self.schema: dict[str, Any] = self._adapter.json_schema()
        except PydanticUserError:
            raise InvalidInput(f"{kind!r} has no JSON schema, so it cannot be an agent's output.") from None
        parts = (self.schema, *self.schema.get("$defs", {}).values())
        self.fields = frozenset(name for part in parts for name in part.get("properties", ()))

    def instructions(self, *, has_tools: bool) -> str:
        # Told only of the schema, a small model makes the values up instead of calling a tool.
        first = (
            "First call the tools that you need. When you have their results, give" if has_tools else "Give"
        )
        return f"{first} your final answer as JSON that fits this schema: {canonical(self.schema)}"

    def read(self, text: str) -> Any:
        """The answer as the type. It may be fenced or stand among words, if only one value there fits."""
        fitting, problems = dict[str, Any](), list[str]()
        for value in _candidates(text):
            try:
                answer = self._validate(value)
                fitting[canonical(self.to_json(answer))] = answer
            except InvalidInput as error:
                problems.append(str(error))
        if len(fitting) > 1:
            raise InvalidInput(
                f"The answer has {len(fitting)} JSON values that fit its schema. Give only one."
            )
        if not fitting:
            raise InvalidInput(problems[-1] if problems else "The answer is not valid JSON. Give only JSON.")
        return next(iter(fitting.values()))

    def _validate(self, value: Any) -> Any:
        # Where every field has a default, the schema would pass as an answer with none given.
        if isinstance(value, dict) and (
            value == self.schema or (self.fields and "properties" in value.keys() - self.fields)
        ):
            names = ", ".join(self.schema.get("properties", ())) or "that it describes"
            raise InvalidInput(
                f"The answer is a schema. Give the data itself: JSON with your values for the fields {names}."
            )
        try:
            return self._adapter.validate_json(json.dumps(scrub_json(value)))
        except ValidationError as error:
            raise InvalidInput(f"The answer does not fit its schema: {explain(error)}") from None
        except RecursionError:
            raise InvalidInput("The answer is nested too deeply.") from None

    def to_json(self, value: Any) -> JsonValue:
        dumped: JsonValue = self._adapter.dump_python(value, mode="json", by_alias=True, round_trip=True)
        return dumped


def with_typed_output(result: RunResult, kind: Any) -> RunResult:
    """The result, with an output that is of this type or is None. One that does not fit fails the verdict."""
    done = result.outcome
    if kind in (None, str) or not isinstance(done, Done):
        return result
    if done.output is None and (result.truncated or not result.ok):
        return result
    try:
        output = AnswerType(kind).read(done.text if done.output is None else canonical(done.output))
    except InvalidInput as error:
        return result.replace(
            outcome=done.replace(output=None, verified=Verdict(passed=False, reason=str(error)))
        )
    return result.replace(outcome=done.replace(output=output))


def _candidates(text: str) -> list[Any]:
    _, *fenced = re.split(r"^[ \t]*```\w*[ \t\r]*$", text, flags=re.MULTILINE)
    for whole in (text, *fenced[: len(fenced) == 2]):
        with contextlib.suppress(ValueError, RecursionError):
            return [json.loads(whole)]
    return embedded_json(text)
