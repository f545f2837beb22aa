"""How large and how deep any input may be."""

from pydantic import JsonValue

MAX_TEXT = 16 * 1024 * 1024
MAX_NESTING = 64


def too_deep(value: JsonValue, room: int = MAX_NESTING) -> bool:
    if not isinstance(value, dict | list):
        return False
    items = value.values() if isinstance(value, dict) else value
    return room == 0 or any(too_deep(item, room - 1) for item in items)
