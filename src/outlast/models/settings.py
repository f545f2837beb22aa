"""How an agent calls its model."""

import json
import re
from datetime import timedelta
from typing import Annotated, Literal
from urllib.parse import SplitResult, urlsplit

from pydantic import ConfigDict, Field, JsonValue, PlainValidator, field_validator

from outlast.base.records import Duration, InputModel
from outlast.core.spending.usage import Prices

from .protocol import Model, is_model

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,200}")
_HEADER_VALUE = re.compile(r"[ -~]{1,16384}")
_OWN_HEADERS = {"connection", "content-encoding", "content-length", "content-type", "transfer-encoding"}
_LIMIT_FIELDS = {"max_tokens", "max_completion_tokens", "max_output_tokens"}
_OWN_FIELDS = {"model", "stream", "n", "tools", "tool_choice", "messages", "input", "instructions", "system"}
_OWN_FIELDS |= {"background", "conversation", "previous_response_id"}


def split_address(address: str) -> SplitResult:
    """Raises a `ValueError` that does not repeat the address, which may hold a password."""
    address = address.strip()
    try:
        parts = urlsplit(address)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or not address.isprintable() or " " in address:
        raise ValueError('an address looks like "https://host/v1" or "http://localhost:8080/v1"')
    return parts


def _fallback(value: object) -> object:
    if not (isinstance(value, str) or is_model(value)):
        raise ValueError(f'a fallback is a "provider:name" or a Model, not {type(value).__name__}')
    return value


class ModelSettings(InputModel):
    """How to call a model. What may hold a secret is left out of the repr.

    Attributes:
        prices: They override the known ones.
        api_key: The key itself, such as a tenant's. It is used in place of any variable, and never stored.
        api_key_env: The name of a variable, never the key itself.
        headers: Added to each request.
        body: Fields merged into each request. `None` removes one.
        fallbacks: The models that take over, in order, after transient errors.
        idle_timeout: How long a provider may go without adding to its reply. Keep-alives add nothing.
        timeout: How long any one of the agent's model calls may take, even on a `Model` of your own.
    """

    model_config = ConfigDict(hide_input_in_errors=True)

    max_output_tokens: int | None = Field(default=None, gt=0)
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"] | None = None
    temperature: float | None = Field(default=None, ge=0, le=2)
    prices: Prices | None = None
    base_url: str | None = Field(default=None, repr=False)
    api_key: str | None = Field(default=None, repr=False, exclude=True)
    api_key_env: str | None = None
    headers: dict[str, str] = Field(default_factory=dict, repr=False)
    body: dict[str, JsonValue] = Field(default_factory=dict, repr=False)
    fallbacks: tuple[Annotated[str | Model, PlainValidator(_fallback)], ...] = Field(default=(), repr=False)
    retry_for: Duration = timedelta(minutes=15)
    idle_timeout: Duration = timedelta(minutes=15)
    timeout: Duration = timedelta(hours=2)

    @field_validator("fallbacks", mode="before")
    @classmethod
    def _take_one_fallback(cls, given: object) -> object:
        return (given,) if isinstance(given, str) or is_model(given) else given

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        checked: dict[str, str] = {}
        for name, value in headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError('a header has a name such as "X-Team", with no space or colon')
            if name.lower() in _OWN_HEADERS or name.lower() in checked:
                raise ValueError(f'header "{name}" is already set. Leave it out')
            if not _HEADER_VALUE.fullmatch(value.strip()):
                raise ValueError(f'header "{name}" needs one line of 1 to 16,384 printable ASCII characters')
            checked[name.lower()] = value.strip()
        return checked

    @field_validator("body")
    @classmethod
    def _check_body(cls, body: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for name in body:
            if name in _LIMIT_FIELDS:
                raise ValueError(f'"{name}" would get round the budget. Use the setting max_output_tokens')
            if name in _OWN_FIELDS:
                raise ValueError(f'"{name}" is for the run to decide. Leave it out')
        try:
            json.dumps(body, allow_nan=False)
        except ValueError:
            raise ValueError("JSON has no infinite numbers and no NaN") from None
        return body

    @field_validator("base_url")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: str | None) -> str | None:
        if key is not None and not _HEADER_VALUE.fullmatch(key.strip()):
            raise ValueError("a key is one line of printable ASCII characters, and is not empty")
        return key and key.strip()

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError('give the name of a variable that holds the key, such as "MY_API_KEY"')
        return name
