"""Pydantic AI's events and responses as a `Reply`."""

import re

from pydantic_ai import messages as m
from pydantic_ai import models
from pydantic_ai.usage import RequestUsage

from outlast.base.text import scrub
from outlast.core.context.messages import Reply, Stop
from outlast.core.spending.usage import Usage
from outlast.models._wire.draft import Draft
from outlast.models.protocol import ModelError

from ._messages import echo_of

_STOPS: dict[str | None, Stop] = {"length": "max_tokens", "content_filter": "refusal"}


def to_reply(response: m.ModelResponse, draft: Draft, origin: str) -> Reply:
    draft.set_usage(usage_of(response.usage))
    draft.stop, draft.stop_reason = _STOPS.get(response.finish_reason, "end"), _reason(response)
    if response.finish_reason == "error":
        raise ModelError("server", f"The model failed to finish its reply ({draft.stop_reason}).")
    if draft.stop == "refusal":
        draft.refusal.append(str((response.provider_details or {}).get("refusal") or ""))
    for call in response.tool_calls:
        draft.add_call(call.tool_call_id, call.tool_name, call.args)
    places = draft.finish_calls()
    calls = dict(zip(places, draft.reply(origin, None).calls, strict=False))
    reply = draft.reply(origin, echo_of(response, calls))
    return reply.replace(text=scrub(text_of(response)))


def take_event(event: m.ModelResponseStreamEvent, draft: Draft) -> None:
    match event:
        case (
            m.PartStartEvent(part=m.TextPart(content=text))
            | m.PartDeltaEvent(delta=m.TextPartDelta(content_delta=text))
        ):
            draft.add_text(text)
        case m.PartStartEvent():
            draft.keep_part()
        case m.PartDeltaEvent(
            delta=m.ThinkingPartDelta(content_delta=piece) | m.ToolCallPartDelta(args_delta=piece)
        ):
            draft.keep(piece)


def is_cut_off(events: models.StreamedResponse, response: m.ModelResponse) -> bool:
    """Pydantic AI passes a stream that just stops, and may say "stop" for it. A vendor ends with a reason."""
    of_vendor = re.match(r"pydantic_ai\.models\.(?!test|function)", type(events).__module__)
    if not of_vendor or (response.provider_details or {}).get("finish_reason"):
        return False
    return response.finish_reason is None or (
        response.finish_reason == "stop" and not response.usage.total_tokens
    )


def text_of(response: m.ModelResponse) -> str:
    return "".join(part.content for part in response.parts if isinstance(part, m.TextPart))


def _reason(response: m.ModelResponse) -> str | None:
    """The provider's own word."""
    reason = (response.provider_details or {}).get("finish_reason") or response.finish_reason
    return str(reason) if reason else None


def usage_of(usage: RequestUsage) -> Usage:
    return Usage(**{name: getattr(usage, name) for name in Usage.model_fields})
