"""Base classes for the models at Outlast's boundaries."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from .durations import read_duration
from .errors import InvalidInput, UnreadableRecord
from .text import clip, scrub, scrub_json, suggest

# The validation context for what comes from the store, where a later release may have added keys.
STORED = object()


class Record(BaseModel):
    """What Outlast writes. An unknown keyword in code is an error, and an unknown key in JSON is passed over,
    so that later releases can add fields.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    if not TYPE_CHECKING:

        def __new__(cls, /, **fields):
            # Validating JSON passes no keywords here.
            return super().__new__(cls._with_fields(fields) if fields else cls)

    @classmethod
    def _with_fields(cls, fields: Mapping[str, object]) -> type[Self]:
        if not fields.keys() <= (known := cls.__pydantic_fields__).keys():
            name = min(fields.keys() - known.keys())
            raise TypeError(f'{cls.__name__} has no field "{name}". {suggest(name, known)}')
        return cls

    def replace(self, **changes: object) -> Self:
        """A copy with these fields changed."""
        self._with_fields(changes)
        return self.model_copy(update=changes)

    @classmethod
    def from_stored(cls, text: str) -> Self:
        try:
            return cls.model_validate_json(text, context=STORED)
        except ValidationError as error:
            raise UnreadableRecord(explain(error)) from None


class InputModel(Record):
    """What people write. An unknown key is a mistake, and the error names the nearest."""

    model_config = ConfigDict(allow_inf_nan=False)

    if not TYPE_CHECKING:

        def __new__(cls, /, *positional, **fields):
            return object.__new__(cls)

        def __init__(self, /, **fields):
            try:
                super().__init__(**fields)
            except ValidationError as error:
                raise InvalidInput(f"{type(self).__name__} is not valid: {explain(error)}") from None

        # Without this mark, pydantic calls it for nested models too, and drops the context.
        __init__.__pydantic_base_init__ = True

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any, info: ValidationInfo) -> Any:
        if isinstance(data, dict) and info.context is not STORED:
            for key in data:
                if key not in cls.model_fields:
                    raise ValueError(
                        f'unknown key "{clip(scrub(str(key)), 80)}". {suggest(str(key), cls.model_fields)}'
                    )
        return data

    @classmethod
    def parse(cls, data: object, what: str) -> Self:
        """Validate JSON from outside, or raise `InvalidInput` about `what`."""
        try:
            return cls.model_validate(scrub_json(data))
        except ValidationError as error:
            raise InvalidInput(f"{what} is not valid: {explain(error)}") from None
        except RecursionError:
            raise InvalidInput(f"{what} is nested too deeply.") from None


def listed(value: Any) -> Any:
    """One string stands for a list of one."""
    return [value] if isinstance(value, str) else value


def empty(value: object) -> bool:
    """For `exclude_if`, on a field that most records have no use for."""
    return not value


def explain(error: ValidationError) -> str:
    """A validation error as one line that names each place, without repeating the input."""
    return explain_problems(error.errors(include_url=False))


def explain_problems(found: Sequence[Mapping[str, Any]]) -> str:
    problems = []
    for problem in found[:10]:
        # Pydantic names the validators and members of a union among the keys, as in "list[str]".
        place = clip(".".join(str(part) for part in problem["loc"] if not str(part).endswith("]")), 200)
        problems.append(f"{place}: {in_plain_words(problem)}" if place else in_plain_words(problem))
    return "; ".join(dict.fromkeys(problems))


_PLAIN = {
    "model_type": "it should be a JSON object or a TOML table",
    "dict_type": "it should be a JSON object or a TOML table",
    "model_attributes_type": "it should be a JSON object",
    "missing": "it is missing",
    "string_type": "it should be text",
    "tuple_type": "it should be a list",
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float"), "it should be a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "it should be a number"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "it should be true or false"),
    **dict.fromkeys(
        ("datetime_type", "datetime_parsing", "datetime_from_date_parsing", "timezone_aware"),
        "it should be a time with a zone, such as 2030-01-31T17:00:00Z",
    ),
}


def in_plain_words(problem: Mapping[str, Any]) -> str:
    """One of pydantic's problems, as a clause for someone who does not know Python's types."""
    message = _PLAIN.get(problem["type"]) or problem["msg"].removeprefix("Value error, ")
    message = re.sub(r"^(Input|String|Tuple|List|Dictionary|Value) should", "it should", message)
    return message.replace(" after validation", "")


LONGEST = timedelta(days=3650)


@cache
def _timedeltas() -> TypeAdapter[timedelta]:
    return TypeAdapter(timedelta)


def duration_of(value: object, *, zero: bool = False) -> timedelta:
    """A duration from a timedelta, seconds, `read_duration`'s text or ISO 8601. Raises `ValueError`."""
    try:
        read = _timedeltas().validate_python(None if isinstance(value, bool) else read_duration(value))
    except ValidationError:
        raise ValueError(
            'a duration is a number of seconds, or text such as "45s", "1h30m" or "7d"'
        ) from None
    if read < timedelta(0) or not (read or zero):
        raise ValueError("a duration cannot be negative" if zero else "a duration must be above zero")
    return read


def bounded_duration(value: object, *, zero: bool = False) -> timedelta:
    if (read := duration_of(value, zero=zero)) > LONGEST:
        raise ValueError(f"a duration can be {LONGEST.days:,} days at most")
    return read


_IN_SECONDS = PlainSerializer(timedelta.total_seconds, return_type=float, when_used="json")
DurationOrZero = Annotated[timedelta, BeforeValidator(partial(bounded_duration, zero=True)), _IN_SECONDS]
Duration = Annotated[timedelta, BeforeValidator(bounded_duration), _IN_SECONDS]


def as_duration(value: timedelta | float | str, what: str, *, zero: bool = False) -> timedelta:
    """A duration that was given as a parameter, in any of the forms that settings take."""
    try:
        return duration_of(value, zero=zero)
    except ValueError as error:
        raise InvalidInput(f"{what} is not valid: {error}.") from None
