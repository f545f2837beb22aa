"""How an agent calls its model."""

import re
from datetime import timedelta

from pydantic import ConfigDict, Field, field_validator

from outlast.core.base import Duration, Given
from outlast.core.usage import Prices

from .endpoint import split_address


class ModelSettings(Given):
    """`prices` overrides the known price. `api_key_env` is the name of a variable, never the key itself."""

    model_config = ConfigDict(hide_input_in_errors=True)

    max_output_tokens: int | None = Field(default=None, gt=0)
    prices: Prices | None = None
    base_url: str | None = Field(default=None, repr=False)  # It may hold a password.
    api_key_env: str | None = None
    retry_for: Duration = timedelta(minutes=15)

    @field_validator("base_url")
    @classmethod
    def _check_address(cls, address: str | None) -> str | None:
        if address is not None:
            split_address(address)
        return address

    @field_validator("api_key_env")
    @classmethod
    def _check_variable(cls, name: str | None) -> str | None:
        if name is not None and not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise ValueError('give the name of a variable that holds the key, such as "MY_API_KEY"')
        return name
