"""Base classes for the models at Outlast's boundaries."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidationInfo,
    model_validator,
)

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
        if not fields.keys() <= (known := cls.model_fields).keys():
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
        place = clip(".".join(str(part) for part in problem["loc"]), 200)
        message = problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "model_type":
            message = "Input should be a JSON object or a TOML table"
        problems.append(f"{place}: {message}" if place else message)
    return "; ".join(problems)


_SECONDS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def read_duration(value: object) -> object:
    """Read `90`, `"90s"`, `"15m"`, `"2h"` and `"7d"`, and leave anything else to the next validator."""
    if isinstance(value, bool):
        raise ValueError('a duration is a number of seconds, or text such as "15m"')
    if isinstance(value, str) and (found := re.fullmatch(r"(-?\d{1,9}(?:\.\d+)?) ?([smhd]?)", value.strip())):
        return timedelta(seconds=float(found[1]) * _SECONDS[found[2]])
    return value


LONGEST = timedelta(days=3650)

DurationOrZero = Annotated[
    timedelta,
    Field(ge=timedelta(0), le=LONGEST),
    BeforeValidator(read_duration),
    PlainSerializer(timedelta.total_seconds, return_type=float, when_used="json"),
]
Duration = Annotated[DurationOrZero, Field(gt=timedelta(0))]


def as_duration(value: timedelta | float | str, what: str) -> timedelta:
    """A duration that was given as a parameter, in any of the forms that settings take."""
    read = timedelta(seconds=value) if type(value) in (int, float) else read_duration(value)  # type: ignore[arg-type]
    if not isinstance(read, timedelta) or read <= timedelta(0):
        raise InvalidInput(f'{what} must be above zero: a timedelta, seconds, or text such as "15m".')
    return read
