"""The providers that a model's name can start with."""

from dataclasses import dataclass

from . import anthropic, chat
from .wire import Wire


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    """Where a provider is and how it differs.

    `catalog` is its id in genai-prices. `limit_field` names the output limit at its own address; every other
    server takes `max_tokens`.
    """

    name: str
    wire: Wire
    address: str
    address_env: str
    key_env: str
    catalog: str
    limit_field: str = "max_tokens"


VENDORS = {
    vendor.name: vendor
    for vendor in (
        Vendor(
            name="openai-chat",
            wire=chat.WIRE,
            address="https://api.openai.com/v1",
            address_env="OPENAI_BASE_URL",
            key_env="OPENAI_API_KEY",
            catalog="openai",
            limit_field="max_completion_tokens",
        ),
        Vendor(
            name="anthropic",
            wire=anthropic.WIRE,
            address="https://api.anthropic.com",
            address_env="ANTHROPIC_BASE_URL",
            key_env="ANTHROPIC_API_KEY",
            catalog="anthropic",
        ),
    )
}
