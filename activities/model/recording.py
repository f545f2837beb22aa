"""Putting a model call's instructions, tools and settings on record, once in a run for each value."""

import json
from collections.abc import Callable
from typing import NamedTuple
from weakref import WeakKeyDictionary

from pydantic import JsonValue

from outlast.base.redaction import HIDDEN, Redactor
from outlast.base.text import digest, scrub
from outlast.core.context.messages import Prompt
from outlast.core.log import entries as e
from outlast.models import ModelSettings
from outlast.models.recorded import recordable
from outlast.store.journal import Transaction

_MOST_CACHED = 128


class _Part(NamedTuple):
    text: str
    digest: str
    hides: bool


# A text, or the JSON of each tool. Tools keep theirs, so such a key is compared without being read.
_Key = str | tuple[str, ...]
_cached: WeakKeyDictionary[Redactor, dict[tuple[str, _Key], _Part]] = WeakKeyDictionary()


def record_setup(tx: Transaction, prompt: Prompt, settings: ModelSettings, redactor: Redactor) -> e.Setup:
    """Store the parts that the run does not have yet. The caller appends the entry that names them."""
    chosen = recordable(settings)
    options = ("forbid_tools", "loads_tools", "output_schema", "schema_over_tools")
    shaping = json.dumps(chosen | {name: getattr(prompt, name) for name in options})
    tools = tuple(each.as_json for each in prompt.tools)
    parts = {
        "instructions": _part(redactor, ("text", prompt.instructions), lambda: prompt.instructions),
        "tools": _part(redactor, ("json", tools), lambda: f"[{','.join(tools)}]"),
        "settings": _part(redactor, ("json", shaping), lambda: shaping),
    }
    for part in parts.values():
        if part.digest not in tx.state.prompt_parts:
            tx.put_text(part.text)
    hides = HIDDEN in str(chosen["body"]) or any(part.hides for part in parts.values())
    return e.Setup(**{name: part.digest for name, part in parts.items()}, hides=hides)


def _part(redactor: Redactor, key: tuple[str, _Key], read: Callable[[], str]) -> _Part:
    """Redacting and hashing are too slow to repeat at every turn."""
    known = _cached.setdefault(redactor, {})
    if (part := known.get(key)) is None:
        sent = read() if key[0] == "text" else json.loads(read())
        safe = _redacted(redactor, sent)
        text = scrub(safe if isinstance(safe, str) else json.dumps(safe, ensure_ascii=False))
        if len(known) >= _MOST_CACHED:
            known.clear()
        part = known[key] = _Part(text, digest(text), hides=safe != sent)
    return part


def _redacted(redactor: Redactor, value: JsonValue) -> JsonValue:
    match value:
        case str():
            return redactor.result(value)
        case list():
            return [_redacted(redactor, each) for each in value]
        case dict():
            return {name: _redacted(redactor, each) for name, each in value.items()}
    return value
