"""What entries say, under the names of the GenAI semantic conventions. Ours begin with `outlast.`."""

from collections.abc import Iterable

from outlast.core import entries as e
from outlast.core.messages import Call
from outlast.core.outcomes import Done
from outlast.core.text import canonical, head_and_tail

from .spans import Attributes

MAX_CONTENT = 16 * 1024
_PROVIDERS = {"openai-chat": "openai", "gemini": "gcp.gemini", "mistral": "mistral_ai"}
_FINISH = {"end": "stop", "tool_use": "tool_call", "max_tokens": "length", "refusal": "content_filter"}


def cut(text: str | None) -> str | None:
    return head_and_tail(text, MAX_CONTENT) if text else None


def model(name: str | None) -> Attributes:
    vendor, colon, rest = (name or "").partition(":")
    provider = _PROVIDERS.get(vendor, vendor) if colon else "custom"
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": rest or name} if name else {}


def bill(entry: e.Replied | e.Unanswered) -> Attributes:
    whole = entry.usage is not None if isinstance(entry, e.Replied) else not entry.cut
    found: Attributes = {"outlast.usage.complete": whole}
    if entry.usage and (isinstance(entry, e.Replied) or entry.usage.total):
        found |= {
            "gen_ai.usage.input_tokens": entry.usage.input_tokens,
            "gen_ai.usage.output_tokens": entry.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": entry.usage.cache_read_tokens,
            "gen_ai.usage.cache_creation.input_tokens": entry.usage.cache_write_tokens,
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


def said(text: str | None, calls: Iterable[Call], stop: str) -> Attributes:
    message = {"role": "assistant", "parts": _parts(text, calls), "finish_reason": _FINISH.get(stop, stop)}
    return {"gen_ai.output.messages": canonical([message]) if message["parts"] else None}


def _parts(text: str | None, calls: Iterable[Call]) -> list[dict[str, str | None]]:
    parts = [{"type": "text", "content": cut(text)}] if text else []
    return parts + [
        {"type": "tool_call", "id": call.id, "name": call.name, "arguments": cut(call.arguments)}
        for call in calls
    ]
