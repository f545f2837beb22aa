"""Small operations on text that comes from users, models and tools."""

import difflib
import hashlib
import json
from collections.abc import Iterable
from typing import Any


def scrub(text: str) -> str:
    """Replace lone surrogates, which no database, provider or terminal can encode."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def scrub_json(value: Any) -> Any:
    """`scrub` every string in a JSON value."""
    match value:
        case str():
            return scrub(value)
        case dict():
            return {scrub_json(key): scrub_json(item) for key, item in value.items()}
        case list() | tuple():
            return [scrub_json(item) for item in value]
    return value


def canonical(value: Any) -> str:
    """One spelling for a JSON value, whatever the order of its keys."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def head_and_tail(text: str, limit: int, gap: str = "[… {omitted:,} characters left out …]") -> str:
    """Keep at most `limit` bytes from the two ends. `gap` stands between them."""
    data = text.encode()
    if len(data) <= limit:
        return text
    head = data[: limit * 2 // 3].decode(errors="ignore")
    tail = data[len(data) - limit // 3 :].decode(errors="ignore")
    return f"{head}\n{gap.format(omitted=len(text) - len(head) - len(tail))}\n{tail}"


def suggest(name: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known name, or all of them when none is near."""
    names = sorted(known)
    if near := difflib.get_close_matches(name[:100], names, n=1, cutoff=0.5):
        return f'Did you mean "{near[0]}"?'
    return f"Choose from: {clip(', '.join(names), 1000)}." if names else "There are none."


def describe(error: BaseException) -> str:
    return scrub(f"{type(error).__name__}: {error}" if str(error) else type(error).__name__)
