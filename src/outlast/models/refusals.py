"""What a refusal teaches about a server. A refused request is not billed, so it can be sent again."""

import re
from dataclasses import replace

from .attachments import Fitted, unreadable
from .facts import Facts
from .protocol import ModelError
from .request import Request

_SEARCHED = 20_000
_LEAST_ROOM = 1024
"""With less room than this for the reply, it is the prompt that is too long."""

_LIMIT_NAME = re.compile(r"max_?(?:completion_|output_?|new_)?tokens")
_MAXIMUM = re.compile(
    r"(?:tokens: \d+ > |at most |<= ?|less than or equal to |range of \w+ (?:is|should be) \[1, ?"
    r"|max_model_len=(?:\w+=)?|model limit of |\(inclusive\) to )`?(\d{1,9})"
)
_TOO_HIGH = re.compile(r"too (?:large|high|big)|exceed|greater than|out of range")
_AFFORDED = re.compile(r"can only afford (\d{1,9})")
_GROQ_TOTAL = re.compile(r"tokens per minute.{0,20}limit (\d{1,9})")
_PROMPT_TOKENS = re.compile(r"(?:context limit: |(?:request has|prompt contains(?: at least)?) )(\d{1,9})")
_TOTAL_TOKENS = re.compile(r"requested (?:about |a total of )?(\d{1,9})")

_SCHEMA = re.compile(
    r"response_format|text\.format|output_config|output_format|schema|structured output|grammar"
)
_PDF = re.compile(r"pdf|document(?!ation)|['\"`_]file\b")
_FILE = re.compile(r"(?:\b|_)files?(?:\b|_)|content\[\]\.type|content (?:part )?type")
_LOADING = re.compile(r"defer_loading|tool.reference|additional_tools")
_ECHO = re.compile(r"\breasoning(?:_content)?\W.{0,40}(?:unsupported|not permitted|not allowed)")


def adapt(error: ModelError, request: Request) -> Facts | None:
    """The facts under which the request may pass, or None if the error stands."""
    facts, said = request.target.facts, str(error)[:_SEARCHED].lower()
    if request.target.limit and (lowered := _lower_limit(error, said, request.target.limit, facts)):
        return lowered
    if error.kind == "too_large":
        in_bytes = request.fitted.has_media and not _GROQ_TOTAL.search(said)
        return replace(facts, request_bytes=max(request.size // 2, 1)) if in_bytes else None
    # llama.cpp answers 500, and OpenRouter 404, to what they do not support.
    unsupported = error.kind in ("server", "not_found") and re.search("support|grammar", said)
    if not unsupported and (error.kind != "bad_request" or error.transient):
        return None
    changed = _change_form(said, request)
    if adapted := changed if changed != facts else _leave_out(error, said, request):
        return adapted
    # A gateway may refuse a tool that is loaded late without saying what it does not know.
    return replace(facts, loads_tools=False) if facts.loads_tools and request.loads_tools else None


def _lower_limit(error: ModelError, said: str, limit: int, facts: Facts) -> Facts | None:
    def number(pattern: re.Pattern[str]) -> int:
        return int(found[1]) if (found := pattern.search(said)) else 0

    total = error.window or (number(_GROQ_TOTAL) if error.kind == "too_large" else 0)
    if total:
        prompt = number(_PROMPT_TOKENS) or number(_TOTAL_TOKENS) - limit
        # vLLM counts only as far as the first token that does not fit.
        room = min(total - prompt, limit // 2 if "at least" in said else total)
        fits = prompt > 0 and _LEAST_ROOM <= room < limit
        return replace(facts, total_tokens=total, room=room) if fits else None
    if _LEAST_ROOM <= (room := number(_AFFORDED)) < limit:
        return replace(facts, room=room)
    if error.kind != "bad_request" or not _LIMIT_NAME.search(said):
        return None
    if 0 < (most := number(_MAXIMUM) - ("(exclusive)" in said)) < limit:
        return replace(facts, max_output=most)
    return replace(facts, max_output=limit // 2) if _TOO_HIGH.search(said) and limit > _LEAST_ROOM else None


def _change_form(said: str, request: Request) -> Facts:
    facts = request.target.facts
    if "bound to a different conversation" in said:
        return replace(
            facts, binds_thinking=True, drops_thinking=not facts.binds_thinking and facts.drops_thinking
        )
    if facts.binds_thinking and re.search("block_binding|thinking-binding|beta flag", said):
        return replace(facts, drops_thinking=False)
    if "max_tokens" in said and re.search(r"use .?max_completion_tokens", said):
        return replace(facts, completion_limit=True)
    if facts.loads_tools and request.loads_tools and _LOADING.search(said):
        return replace(facts, loads_tools=False)
    if "schema conversion failed" in said and "pattern" in said:
        return replace(facts, takes_patterns=False)
    if "v1/responses" in said:
        return replace(facts, needs_responses=True)
    return replace(facts, takes_echoes=False) if _ECHO.search(said) else facts


def _leave_out(error: ModelError, said: str, request: Request) -> Facts | None:
    """One schema or file may be at fault, so only that one is remembered as refused."""
    facts = request.target.facts
    if request.schema is not None and _SCHEMA.search(said):
        return replace(facts, refused=facts.refused | {request.schema})
    return leave_out_file(error, request.fitted, facts)


def leave_out_file(error: ModelError, sent: Fitted, facts: Facts) -> Facts | None:
    """Raises `ModelError` where only a PDF in a person's latest message can be at fault."""
    said, holders = str(error)[:_SEARCHED].lower(), [*sent.spare, *filter(None, [sent.needed])]
    images = "image" in said and any(each.images for each in holders)
    if any(each.documents for each in holders) and (_PDF.search(said) or (not images and _FILE.search(said))):
        if not (suspects := [each.documents for each in sent.spare if each.documents]):
            raise unreadable(holders[-1], f"The server said: {error}")
    elif images and not facts.checks_images:
        return replace(facts, checks_images=True)
    elif not (suspects := [each.images for each in sent.spare if images and each.images]):
        return None
    # If the likeliest cause was left out already, the server may take none.
    suspects = suspects if facts.file_left_out else suspects[-1:]
    refused = facts.refused | {hash(each.data) for media in suspects for each in media}
    return replace(facts, refused=refused, file_left_out=True)
