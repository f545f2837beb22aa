"""The JSON that a model has written among its words."""

import json
import re
from typing import Any

_OPENING = re.compile(r"[{\[]")
_MEANT_AS_JSON = re.compile(r'[\[\s]*\{\s*"')
# Each failed try costs as much as the text before it is long.
_MOST_TRIES = 100
_DECODER = json.JSONDecoder()


def embedded_json(text: str) -> list[Any]:
    """The outermost objects and lists. None if one is broken, lest a piece of it pass for the whole."""
    found: list[Any] = []
    at = 0
    for _ in range(_MOST_TRIES):
        if (opening := _OPENING.search(text, at)) is None:
            return found
        try:
            value, at = _DECODER.raw_decode(text, opening.start())
            found.append(value)
        except json.JSONDecodeError as error:
            if _MEANT_AS_JSON.match(text, opening.start()) or "," in text[opening.start() : error.pos]:
                break
            at = max(error.pos, opening.end())
        except (ValueError, RecursionError):
            break
    return []
