"""The providers that a model's name can start with."""

from dataclasses import dataclass

from . import anthropic, chat, dialects, responses
from .dialects import Dialect
from .wire import Wire


@dataclass(frozen=True, slots=True, kw_only=True)
class Vendor:
    """Where a provider is and how it differs.

    `prefix` starts the names of its variables, and `catalog` is its id in genai-prices. `elsewhere` replaces
    `dialect` away from its own address. A `self_hosted` one needs no key, and has its usual path on any host.
    """

    name: str
    address: str
    prefix: str
    catalog: str | None
    dialect: Dialect
    wire: Wire = chat.WIRE
    elsewhere: Dialect | None = None
    self_hosted: bool = False

    @property
    def address_env(self) -> str:
        return f"{self.prefix}_BASE_URL"

    @property
    def key_env(self) -> str:
        return f"{self.prefix}_API_KEY"


def _preset(name: str, address: str, dialect: Dialect, catalog: str | None = None) -> Vendor:
    return Vendor(name=name, address=address, prefix=name.upper(), catalog=catalog or name, dialect=dialect)


VENDORS = {
    vendor.name: vendor
    for vendor in (
        Vendor(
            name="openai",
            wire=responses.WIRE,
            address="https://api.openai.com/v1",
            prefix="OPENAI",
            catalog="openai",
            dialect=dialects.OPENAI,
            elsewhere=dialects.ANY_RESPONSES,
        ),
        Vendor(
            name="openai-chat",
            address="https://api.openai.com/v1",
            prefix="OPENAI",
            catalog="openai",
            dialect=dialects.OPENAI_CHAT,
            elsewhere=dialects.ANY_CHAT,
        ),
        Vendor(
            name="anthropic",
            wire=anthropic.WIRE,
            address="https://api.anthropic.com",
            prefix="ANTHROPIC",
            catalog="anthropic",
            dialect=dialects.ANTHROPIC,
        ),
        _preset("openrouter", "https://openrouter.ai/api/v1", dialects.OPENROUTER),
        _preset("groq", "https://api.groq.com/openai/v1", dialects.GROQ),
        _preset("deepseek", "https://api.deepseek.com", dialects.DEEPSEEK),
        _preset("mistral", "https://api.mistral.ai/v1", dialects.MISTRAL),
        _preset(
            "gemini", "https://generativelanguage.googleapis.com/v1beta/openai", dialects.GEMINI, "google"
        ),
        Vendor(
            name="ollama",
            address="http://localhost:11434/v1",
            prefix="OLLAMA",
            catalog=None,
            dialect=dialects.OLLAMA,
            self_hosted=True,
        ),
    )
}
