"""A tool's result as the text that the model reads."""

from contextlib import suppress
from typing import Any

from pydantic_core import to_json, to_jsonable_python

from outlast.base.media import Media, positions_shown
from outlast.base.text import scrub, scrub_json


def split_media(result: object) -> tuple[object, tuple[Media, ...]]:
    """Take `Media` out of a result that is one, or a list with some. Words stand in for each."""
    parts = list(result) if isinstance(result, list | tuple) else [result]
    if not (media := tuple(part for part in parts if isinstance(part, Media))):
        return result, ()
    shown = positions_shown(media)
    words = (each.in_words(shown=at in shown) for at, each in enumerate(media))
    return "\n".join(next(words) if isinstance(part, Media) else render(part) for part in parts), media


def render(result: object) -> str:
    """Text as it is, None as "done", anything else as JSON. It never raises: the tool has already acted."""
    if result is None:
        return "done"
    if isinstance(result, str):
        return scrub(result)
    with suppress(Exception):
        return _json(result)
    # Lone surrogates and bytes that are not text stop the first attempt.
    with suppress(Exception):
        return _json(to_jsonable_python(scrub_json(result), bytes_mode="base64", fallback=_repr))
    return _repr(result)


def _json(value: Any) -> str:
    return to_json(value, inf_nan_mode="strings", fallback=_repr).decode()


def _repr(value: object) -> str:
    try:
        return scrub(repr(value))
    except Exception:
        return f"<{type(value).__name__}>"
