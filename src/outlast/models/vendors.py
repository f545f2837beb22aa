"""The providers that a model's name can start with."""

from dataclasses import dataclass

from ._wire import anthropic, chat, dialects, responses
from ._wire.base import Wire
from ._wire.dialects import Dialect


@dataclass(frozen=True, slots=True)
class Vendor:
    """Where a provider is and how it differs.

    `catalog` is its id in genai-prices. `elsewhere` replaces `dialect` away from its own address.
    A `self_hosted` one needs no key, and has its usual path on any host.
    """

    name: str
    address: str
    dialect: Dialect
    catalog: str | None
    wire: Wire = chat.WIRE
    elsewhere: Dialect | None = None
    self_hosted: bool = False

    @property
    def address_env(self) -> str:
        return self._variable("BASE_URL")

    @property
    def key_env(self) -> str:
        return self._variable("API_KEY")

    def _variable(self, ending: str) -> str:
        return f"{self.name.removesuffix('-chat').upper()}_{ending}"


_OPENAI = "https://api.openai.com/v1"
_ALL = (
    Vendor("openai", _OPENAI, dialects.OPENAI, "openai", responses.WIRE, elsewhere=dialects.ANY_RESPONSES),
    Vendor("openai-chat", _OPENAI, dialects.OPENAI_CHAT, "openai", elsewhere=dialects.ANY_CHAT),
    Vendor("anthropic", "https://api.anthropic.com", dialects.ANTHROPIC, "anthropic", anthropic.WIRE),
    Vendor("openrouter", "https://openrouter.ai/api/v1", dialects.OPENROUTER, "openrouter"),
    Vendor("groq", "https://api.groq.com/openai/v1", dialects.GROQ, "groq"),
    Vendor("deepseek", "https://api.deepseek.com", dialects.DEEPSEEK, "deepseek"),
    Vendor("mistral", "https://api.mistral.ai/v1", dialects.MISTRAL, "mistral"),
    Vendor("gemini", "https://generativelanguage.googleapis.com/v1beta/openai", dialects.GEMINI, "google"),
    Vendor("ollama", "http://localhost:11434/v1", dialects.OLLAMA, catalog=None, self_hosted=True),
)
VENDORS = {vendor.name: vendor for vendor in _ALL}
