"""A model behind an HTTP API."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from outlast.base.redaction import SECRET_NAME
from outlast.base.text import clip, digest, scrub
from outlast.core.context.messages import Prompt, Reply
from outlast.core.spending.usage import Prices

from ._wire.draft import Draft
from .catalog import look_up, prices_of
from .endpoint import Endpoint, address_of, locate
from .facts import Facts, facts_of
from .protocol import Model, ModelError, Stream
from .refusals import adapt
from .request import prepare
from .settings import ModelSettings
from .vendors import VENDORS, Vendor

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_MESSAGE_LIMIT = 1000
NAME_LIMIT = 500
_LEAST_WINDOW = 2048
_MOST_REQUESTS = 10
_MOST_LEARNED = 4096

LEARNED: dict[str, Facts] = {}
"""What servers have taught this process, by model, address and key."""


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

    @property
    def max_output_tokens(self) -> int | None:
        """The longest reply that can be asked for, or None when unknown."""
        return min(filter(None, (self._facts().max_output, self.settings.max_output_tokens)), default=None)

    @property
    def account(self) -> str:
        """Equal for calls that share a rate limit. Any header may hold the key."""
        try:
            endpoint = locate(self.vendor, self.settings)
        except ModelError:
            return self.name  # The call itself reports what is wrong.
        return digest(self.model, scrub(endpoint.url), repr(sorted(endpoint.headers.items())))

    def prices(self, input_tokens: int) -> Prices | None:
        return self._prices(input_tokens, self._asked_tier or self._facts().tier)

    def _prices(self, input_tokens: int, tier: object) -> Prices | None:
        if self.settings.prices:
            return self.settings.prices
        entry, speed = self._entry(), self.settings.body.get("speed")
        return prices_of(entry, input_tokens, {"service_tier": tier, "speed": speed}) if entry else None

    async def complete(self, prompt: Prompt, stream: Stream) -> Reply:
        """A request that the server refuses for its form is mended and sent again."""
        from .exchange import exchange

        facts = known = self._facts()
        left = _MOST_REQUESTS
        while True:
            vendor = self._route(prompt, facts)
            endpoint = locate(vendor, self.settings)
            try:
                request = await prepare(prompt, self.model, vendor, endpoint, facts, self.settings)
                draft = Draft(stream, request.target.limit)
                reader = vendor.wire.reader(draft)
                try:
                    to = _with_beta(endpoint, vendor.wire.beta(request.target))
                    await exchange(
                        to, request.body, reader, draft, self.settings.idle_timeout.total_seconds()
                    )
                except ModelError as error:
                    left -= 1
                    if draft.begun or not left or not (adapted := adapt(error, request)):
                        raise
                    facts = adapted
                    continue
                reply = draft.reply(request.target.origin, reader.finish())
                if request.target.dialect.truncates and reply.usage:
                    _check_read_whole(prompt, reply.usage.input_tokens)
            except ModelError as error:
                error.args = (self._explain(error, endpoint),)
                error.__context__ = None  # It may quote the key.
                raise
            if reply.usage and draft.tier and self._asked_tier not in (None, draft.tier):
                reply = reply.replace(prices=self._prices(reply.usage.input_tokens, draft.tier))
            if isinstance(draft.tier, str) and draft.tier != facts.tier and not self._asked_tier:
                facts = replace(facts, tier=draft.tier)
            # Only a reply shows that a refusal was understood.
            if facts is not known:
                size = facts.request_bytes and max(facts.request_bytes, request.size)
                LEARNED[self._key] = replace(facts, request_bytes=size, room=None, file_left_out=False)
                if len(LEARNED) > _MOST_LEARNED:
                    del LEARNED[next(iter(LEARNED))]
            return reply

    @property
    def _key(self) -> str:
        """One tenant's tier and limits say nothing about another's."""
        given = self.settings
        login = [value for name, value in given.headers.items() if SECRET_NAME.search(name)]
        address = address_of(self.vendor, given.base_url)
        return digest(self.name, scrub(address), given.api_key or given.api_key_env or "", *login)

    @property
    def _asked_tier(self) -> object:
        """With none, or "auto", the account's own setting decides."""
        tier = self.settings.body.get("service_tier")
        return None if tier == "auto" else tier

    def _facts(self) -> Facts:
        # Anyone can give a model of their own any name.
        return (LEARNED and LEARNED.get(self._key)) or facts_of("" if self.vendor.self_hosted else self.model)

    def _route(self, prompt: Prompt, facts: Facts) -> Vendor:
        """OpenAI takes some requests only on Responses. A gateway may translate them, so it is asked."""
        if self.vendor.name != "openai-chat":
            return self.vendor
        reasons = self.settings.reasoning_effort != "none" or facts.thinking_off is None
        refused = not facts.chat_tools and prompt.tools and reasons and locate(self.vendor, self.settings).own
        return VENDORS["openai"] if refused or facts.needs_responses else self.vendor

    def _entry(self) -> "ModelInfo | None":
        return look_up(self.vendor.catalog, address_of(self.vendor, self.settings.base_url), self.model)

    def _explain(self, error: ModelError, endpoint: Endpoint) -> str:
        """One short line with no credential in it. Redaction comes first, as a cut could split a key."""
        said = clip(endpoint.redact(str(error)), _MESSAGE_LIMIT)
        said = "".join(char for char in " ".join(scrub(said).split()) if char.isprintable())
        advice, facts = "", self._facts()
        if error.kind == "auth":
            advice = f" (The key is read from {endpoint.key_source}.)"
        elif error.kind == "not_found" and facts.retires and facts.retires <= datetime.now(UTC).date():
            advice = f' (This model is retired. A current one is "{facts.successor}".)'
        elif error.kind == "not_found" and not endpoint.origin.startswith(f"{self.vendor.name}@"):
            advice = (
                " (The server sent this request from Chat Completions to Responses, and does not serve that.)"
            )
        return f"{self.name} at {clip(endpoint.shown, NAME_LIMIT)}: {said}{advice}"


def _with_beta(endpoint: Endpoint, beta: str | None) -> Endpoint:
    own = endpoint.headers.get("anthropic-beta", "")
    if not beta or beta in own:
        return endpoint
    return replace(endpoint, headers=endpoint.headers | {"anthropic-beta": f"{own},{beta}" if own else beta})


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


def keys_of(models: Iterable[Model]) -> list[str]:
    """The keys that the models' settings hold."""
    return [
        each.settings.api_key for each in models if isinstance(each, HostedModel) and each.settings.api_key
    ]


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
