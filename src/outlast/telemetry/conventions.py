"""What entries say, under the names of the GenAI semantic conventions 0.1.0. Ours begin with `outlast.`."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from outlast.base.limits import too_deep
from outlast.base.text import canonical, head_and_tail, scrub_json
from outlast.core.context.messages import Call
from outlast.core.log import entries as e
from outlast.core.protocol.outcomes import Done

from .spans import Attributes, known

MAX_CONTENT = 16 * 1024
# Each level is three in protobuf, whose parsers refuse a whole batch that goes deeper than 100.
_MAX_DEPTH = 20
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini"}
_FINISH = {"end": "stop", "tool_use": "tool_call", "max_tokens": "length", "refusal": "content_filter"}


def cut(text: str | None) -> str | None:
    return head_and_tail(text, MAX_CONTENT) if text else None


def model(name: str | None) -> Attributes:
    vendor, colon, rest = (name or "").partition(":")
    provider = _PROVIDERS.get(vendor, vendor) if colon else "custom"
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": rest or name} if name else {}


def bill(entry: e.Replied | e.ModelFailed) -> Attributes:
    whole = entry.usage is not None if isinstance(entry, e.Replied) else not entry.cut
    found: Attributes = {"outlast.usage.complete": whole}
    if entry.usage and (isinstance(entry, e.Replied) or entry.usage.total):
        found |= {
            "gen_ai.usage.input_tokens": entry.usage.input_tokens,
            "gen_ai.usage.output_tokens": entry.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": entry.usage.cache_read_tokens,
            "gen_ai.usage.cache_write.input_tokens": entry.usage.cache_write_tokens,
            "outlast.cost_usd": entry.cost_usd,
        }
    if isinstance(entry, e.Replied):
        found["gen_ai.response.finish_reasons"] = [entry.stop_reason or _FINISH[entry.stop]]
    return found


def ending(entry: e.Ended) -> Attributes:
    """The counts are not under `gen_ai.usage`, where a backend would add them to those of the calls."""
    summary, outcome = entry.summary, entry.result.outcome
    return {
        "outlast.outcome": outcome.kind,
        "outlast.ok": summary.ok,
        "outlast.stop_cause": summary.stop_cause,
        "outlast.verified": outcome.verified.passed
        if isinstance(outcome, Done) and outcome.verified
        else None,
        "outlast.turns": outcome.turns,
        "outlast.tools_called": outcome.tools_called,
        **{f"outlast.usage.{name}": count for name, count in outcome.usage},
        "outlast.usage.complete": summary.usage_complete,
        "outlast.total_cost_usd": summary.cost_usd,
        "outlast.duration_seconds": summary.duration_seconds,
        "outlast.waited_seconds": summary.waited_seconds,
    }


def asked(task: str) -> Attributes:
    return {
        "gen_ai.input.messages": canonical([{"role": "user", "parts": _parts(task, ())}]) if task else None
    }


def said(text: str | None, calls: Iterable[Call]) -> Attributes:
    message = {"role": "assistant", "parts": _parts(text, calls)}
    return {"gen_ai.output.messages": canonical([message]) if message["parts"] else None}


def structured(content: Attributes) -> dict[str, Any]:
    """Messages, arguments and results are sent as lists and maps. What is cut, or not JSON, stays text."""
    return {
        name: _structure(value) if name.startswith("gen_ai.") and isinstance(value, str) else value
        for name, value in known(content).items()
    }


def _structure(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        # An attribute's integer has 64 bits.
        value = json.loads(text, parse_int=lambda digits: int(digits) if len(digits) < 19 else digits)
        if isinstance(value, dict | list) and not too_deep(value, _MAX_DEPTH):
            return scrub_json(value)
    return text


def _parts(text: str | None, calls: Iterable[Call]) -> list[dict[str, str | None]]:
    parts = [{"type": "text", "content": cut(text)}] if text else []
    return parts + [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": cut(call.arguments)}
        for call in calls
    ]
