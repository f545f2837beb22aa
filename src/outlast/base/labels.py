"""Labels as people type them."""

from collections.abc import Iterable

from .errors import InvalidInput
from .text import clip


def read_label_pairs(pairs: Iterable[str]) -> dict[str, str]:
    """Read each KEY=VALUE, without the spaces around either."""
    labels: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not key or not equals:
            raise InvalidInput(f"The label {clip(pair, 80)!r} is not written KEY=VALUE, as in team=docs.")
        if labels.setdefault(key, value) != value:
            raise InvalidInput(f"The label {clip(key, 80)!r} is given two values. Leave one out.")
    return labels
