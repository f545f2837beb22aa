"""A model behind an HTTP API, and how a `provider:name` becomes one."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.core.errors import InvalidInput
from outlast.core.messages import Prompt, Reply
from outlast.core.text import clip, scrub, suggest
from outlast.core.usage import Prices

from .catalog import look_up, prices_of
from .draft import Draft
from .endpoint import Endpoint, address_of, locate
from .protocol import Model, ModelError, Stream
from .settings import ModelSettings
from .vendors import VENDORS, Vendor
from .wire import Target

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MESSAGE_LIMIT = 1000
_NAME_LIMIT = 500


@dataclass(frozen=True, slots=True, repr=False)
class HostedModel:
    vendor: Vendor
    model: str
    settings: ModelSettings

    def __repr__(self) -> str:
        return f"HostedModel({self.name!r})"

    @property
    def name(self) -> str:
        return f"{self.vendor.name}:{self.model}"

    @property
    def context_window(self) -> int | None:
        entry = self._entry()
        return entry.context_window if entry else None

    def prices(self, input_tokens: int) -> Prices | None:
        if self.settings.prices:
            return self.settings.prices
        entry = self._entry()
        return prices_of(entry, input_tokens) if entry else None

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        from .exchange import exchange

        wire = self.vendor.wire
        endpoint = locate(self.vendor, self.settings.base_url, self.settings.api_key_env)
        target = Target(
            model=self.model,
            origin=endpoint.origin,
            limit=prompt.max_output_tokens or self.settings.max_output_tokens,
            limit_field=self.vendor.limit_field if endpoint.own else "max_tokens",
        )
        draft = Draft(stream)
        reader = wire.reader(draft)
        try:
            await exchange(endpoint, wire.body(prompt, target), reader, draft)
        except ModelError as error:
            error.args = (self._explain(error, endpoint),)
            error.__context__ = None  # It may quote the key.
            raise
        return draft.reply(endpoint.origin, reader.finish())

    def _entry(self) -> "ModelInfo | None":
        return look_up(self.vendor.catalog, address_of(self.vendor, self.settings.base_url), self.model)

    def _explain(self, error: ModelError, endpoint: Endpoint) -> str:
        """One short line with no credential in it. Redaction comes first, as a cut could split a key."""
        said = clip(endpoint.redact(str(error)), _MESSAGE_LIMIT)
        said = "".join(char for char in " ".join(scrub(said).split()) if char.isprintable())
        advice = f" (The key is read from {endpoint.key_env}.)" if error.kind == "auth" else ""
        return f"{self.name} at {clip(endpoint.shown, _NAME_LIMIT)}: {said}{advice}"


def resolve(model: str | Model, settings: ModelSettings) -> Model:
    """The model for a `provider:name`. A `Model` of your own is returned as it is."""
    if not isinstance(model, str):
        # Not `isinstance`, which would read the properties and so load the price list.
        if all(hasattr(type(model), method) for method in ("complete", "prices")):
            return model
        raise InvalidInput(f'A model is a "provider:name" or a Model, not {type(model).__name__}.')
    provider, _, name = (part.strip() for part in model.partition(":"))
    shown = clip(scrub(model), 100)
    if not name:
        forms = " or ".join(f'"{known}:NAME"' for known in VENDORS)
        raise InvalidInput(f'Model "{shown}" needs both a provider and a name. Write {forms}.')
    if provider not in VENDORS:
        raise InvalidInput(f'Model "{shown}" has an unknown provider. {suggest(provider.lower(), VENDORS)}')
    if len(name) > _NAME_LIMIT or not name.isprintable():
        raise InvalidInput(f"Model {shown!r} needs a name of at most {_NAME_LIMIT} printable characters.")
    return HostedModel(VENDORS[provider], name, settings)


def warm_up(models: Iterable[Model]) -> None:
    """Load what the first call would otherwise load on the event loop. This blocks: call it in a thread."""
    for model in models:
        model.prices(0)
        _ = model.context_window
        if isinstance(model, HostedModel):
            from outlast.tls import trust

            from . import exchange  # noqa: F401

            # The first call reports a bad certificate file, as that run's failure.
            with suppress(OSError):
                trust()
