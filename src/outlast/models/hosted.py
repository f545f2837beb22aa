"""A model behind an HTTP API."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from outlast.core.messages import Prompt, Reply
from outlast.core.text import clip, scrub
from outlast.core.usage import Prices

from .catalog import look_up, prices_of
from .draft import Draft
from .endpoint import Endpoint, address_of, locate
from .protocol import Model, ModelError, Stream
from .settings import ModelSettings
from .vendors import Vendor
from .wire import Target

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MESSAGE_LIMIT = 1000
NAME_LIMIT = 500
_LEAST_WINDOW = 2048


@dataclass(frozen=True, slots=True, repr=False, eq=False)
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

        vendor, settings, wire = self.vendor, self.settings, self.vendor.wire
        endpoint = locate(vendor, settings.base_url, settings.api_key_env, settings.headers, settings.body)
        dialect = vendor.dialect if endpoint.own else vendor.elsewhere or vendor.dialect
        limit = prompt.max_output_tokens or settings.max_output_tokens
        target = Target(
            model=self.model,
            server=endpoint.origin,
            limit=limit and max(limit, dialect.least_limit),
            dialect=dialect,
            settings=settings,
        )
        draft = Draft(stream, target.limit)
        reader = wire.reader(draft)
        try:
            await exchange(endpoint, wire.body(prompt, target), reader, draft)
            reply = draft.reply(target.origin, reader.finish())
            if dialect.truncates and reply.usage:
                _check_read_whole(prompt, reply.usage.input_tokens)
        except ModelError as error:
            error.args = (self._explain(error, endpoint),)
            error.__context__ = None  # It may quote the key.
            raise
        return reply

    def _entry(self) -> "ModelInfo | None":
        return look_up(self.vendor.catalog, address_of(self.vendor, self.settings.base_url), self.model)

    def _explain(self, error: ModelError, endpoint: Endpoint) -> str:
        """One short line with no credential in it. Redaction comes first, as a cut could split a key."""
        said = clip(endpoint.redact(str(error)), _MESSAGE_LIMIT)
        said = "".join(char for char in " ".join(scrub(said).split()) if char.isprintable())
        advice = f" (The key is read from {endpoint.key_env}.)" if error.kind == "auth" else ""
        return f"{self.name} at {clip(endpoint.shown, NAME_LIMIT)}: {said}{advice}"


def _check_read_whole(prompt: Prompt, tokens: int) -> None:
    """A word is at least one token, so a server that counted fewer tokens than words left some out."""
    words = len(prompt.instructions.split()) + sum(len(message.text.split()) for message in prompt.messages)
    if tokens and words > max(tokens, _LEAST_WINDOW):
        raise ModelError(
            "context_overflow",
            f"The server read only {tokens:,} tokens of a prompt of {words:,} words. Raise its "
            "OLLAMA_CONTEXT_LENGTH, and give the agent the same context_window.",
            window=tokens if tokens >= _LEAST_WINDOW else None,
        )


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
