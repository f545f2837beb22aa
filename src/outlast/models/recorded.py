"""What of a model's settings may be put on record. Its key, headers and address never are."""

from pydantic import JsonValue

from outlast.base.redaction import HIDDEN, SECRET_NAME, is_distinctive

from .settings import ModelSettings


def recordable(settings: ModelSettings) -> dict[str, JsonValue]:
    """Those that shape a request. Any text in `body` may be a secret, so only plain words are kept."""
    return {
        "temperature": settings.temperature,
        "reasoning_effort": settings.reasoning_effort,
        "body": _without_secrets(settings.body),
    }


def _without_secrets(value: JsonValue) -> JsonValue:
    match value:
        case str() if is_distinctive(value):
            return HIDDEN
        case list():
            return [_without_secrets(each) for each in value]
        case dict():
            return {
                name: HIDDEN if each and SECRET_NAME.search(name) else _without_secrets(each)
                for name, each in value.items()
            }
    return value
