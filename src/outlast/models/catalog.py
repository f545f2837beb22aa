"""Prices and context windows, from the data that ships inside genai-prices."""

import re
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING

from outlast.core.spending.usage import Prices

if TYPE_CHECKING:
    from genai_prices.types import MatchLogic, ModelInfo

_RELEASE = re.compile(r"-(?:\d{4}-\d\d-\d\d|\d{8}|latest)$")
_OPEN_WEIGHTS = "gpt-oss"
_STANDARD = (None, "auto", "default", "standard", "standard_only", "on_demand")
_prices = lru_cache(maxsize=256)(Prices)


@lru_cache(maxsize=1024)
def look_up(catalog: str | None, address: str, name: str) -> "ModelInfo | None":
    """The entry of the vendor at this address. An unknown address may be a gateway to `catalog`."""
    from genai_prices.data import providers

    for provider in providers:
        if re.match(provider.api_pattern, address):
            return provider.find_model(name, all_providers=providers)
    if catalog is None:
        return None
    model = next(provider for provider in providers if provider.id == catalog).find_model(name)
    # The catalog matches by prefix, which would also price a local "gpt-4o-distill".
    if model is None or model.id.startswith(_OPEN_WEIGHTS):
        return None
    return model if _plain(name) in map(_plain, [model.id, *_exact_names(model.match)]) else None


def _exact_names(match: "MatchLogic") -> list[str]:
    from genai_prices.types import ClauseEquals, ClauseOr

    if isinstance(match, ClauseOr):
        return [name for clause in match.or_ for name in _exact_names(clause)]
    return [match.equals] if isinstance(match, ClauseEquals) else []


def _plain(name: str) -> str:
    return _RELEASE.sub("", name.lower()).removesuffix("-0")


def prices_of(model: "ModelInfo", input_tokens: int, options: Mapping[str, object]) -> Prices | None:
    """`options` has the request's `service_tier` and `speed`. Without a price for those, there is none."""
    from genai_prices.types import TieredPrices

    now = datetime.now(UTC)
    context = {name: str(value) for name, value in options.items() if value not in _STANDARD}
    if context and not any(
        variant.when == context and (variant.constraint is None or variant.constraint.active(now))
        for variant in model.price_variants or ()
    ):
        return None
    listed = model.get_prices(now, context)

    def rate(name: str) -> float | None:
        price = getattr(listed, f"{name}_mtok", None)
        if isinstance(price, TieredPrices):
            price = next(
                (tier.price for tier in reversed(price.tiers) if input_tokens > tier.start), price.base
            )
        return None if price is None else float(price)

    fresh, output = rate("input"), rate("output")
    if fresh is None or output is None:
        return None
    return _prices(input=fresh, output=output, cache_read=rate("cache_read"), cache_write=rate("cache_write"))
