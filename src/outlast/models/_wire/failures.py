"""What a provider's error means. Vendors agree on neither the envelope nor the status."""

import json
import re
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from email.utils import parsedate_to_datetime

from outlast.models.protocol import ErrorKind, ModelError

from .base import Json

_LONGEST_WAIT = timedelta(days=1)
_SEARCHED = 20_000

_BILLING = re.compile(
    r"insufficient_quota|billing_error|billing_hard_limit|billing_not_active|credit balance is too low"
    r"|insufficient (?:balance|credits)|reached your specified (?:workspace )?api usage limits"
    r"|enforced_spend_limit_reached"
)
_OVERFLOW = re.compile(
    r"context_length_exceeded|exceed_context_size|maximum (?:context|prompt) length"
    r"|exceeded max context length"
    r"|exceeds? (?:the )?context (?:window|limit)"
    r"|(?:prompt|input) is too long|reduce the length of the messages|too large for model with"
    r"|exceeds the available context size|current length is \d+ while limit is"
    r"|input token count.{0,40}exceeds the maximum"
)
_WINDOW = re.compile(
    r"(?:maximum (?:context|prompt) length (?:is|of) |tokens > |too large for model with "
    r"|while limit is |\"n_ctx\": "
    r"|available context size \(|number of tokens allowed \(?|context limit: \d+ \+ \d+ > )(\d[\d,]{0,11})"
)
_LASTING = re.compile(r"policy|content_filter|data_residency|image")
"""Codes for a request that safety checks refuse or whose image is bad. It would fail the same way again."""

_BY_STATUS: dict[int, ErrorKind] = {
    401: "auth",
    402: "billing",
    403: "auth",
    404: "not_found",
    407: "auth",
    408: "connection",
    409: "server",
    503: "overloaded",
    529: "overloaded",
}
_STATUS_BY_NAME = {
    "invalid_request_error": 400,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "request_too_large": 413,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "overloaded_error": 529,
    "server_is_overloaded": 529,
}


def reports_error(event: Json) -> bool:
    return bool(event.get("error")) or "error" in (event.get("type"), event.get("object"))


def failure(status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """The error for a failed response, or for an error inside a successful one. It is not redacted."""
    error = _unwrap(body)
    message = _message(error) or body.strip() or "(no message)"
    lead = f"HTTP {status}" if status >= 300 else "The reply failed"
    if 300 <= status < 400:
        place = headers.get("location", "another address").partition("?")[0]
        return ModelError(
            "bad_request", f"{lead}: a redirect to {place}, which is not followed. Use that address."
        )
    # The model's own words, which Groq includes, must not decide the kind.
    facts = {key: value for key, value in error.items() if key != "failed_generation"}
    text = f"{message[:_SEARCHED]} {json.dumps(facts)[:_SEARCHED]}".lower()
    kind = _kind(status if status >= 400 else _inner_status(error), str(error.get("code")), text)
    transient = {"true": True, "false": False}.get(headers.get("x-should-retry", ""))
    if error.get("code") == "tool_use_failed":
        transient = True  # The model erred, and may not the next time.
    if kind in ("billing", "context_overflow", "too_large"):
        transient = False
    window = _WINDOW.search(text) if kind == "context_overflow" else None
    return ModelError(
        kind,
        f"{lead}: {message}",
        transient=transient,
        retry_after=_retry_after(headers),
        window=int(window[1].replace(",", "")) or None if window else None,
    )


def _unwrap(body: str) -> Json:
    try:
        value = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    match value:
        case (
            {"error": dict(error)} | [{"error": dict(error)}, *_] | {"choices": [{"error": dict(error)}, *_]}
        ):
            return error
        case dict():
            return value
    return {}


def _message(error: Json) -> str:
    said = next((error[key] for key in ("message", "detail", "error") if error.get(key)), "")
    match error:
        case {"metadata": {"raw": cause}} if cause:
            return f"{said}: {cause}"
    return str(said)


def _inner_status(error: Json) -> int:
    for key in ("status_code", "code", "status", "type"):
        value = str(error.get(key))
        if re.fullmatch(r"[45]\d\d", value):
            return int(value)
        if value in _STATUS_BY_NAME:
            return _STATUS_BY_NAME[value]
    return 500


def _kind(status: int, code: str, text: str) -> ErrorKind:
    if _BILLING.search(text):
        return "billing"
    # Before overflow, because Anthropic's rate limit also advises a shorter prompt.
    if status == 429:
        return "overloaded" if code == "1305" else "rate_limit"
    if status == 413 or "request_too_large" in text:
        return "too_large"
    if _OVERFLOW.search(text):
        return "context_overflow"
    if status >= 500 and (_LASTING.search(code) or "prohibited_content" in text):
        return "bad_request"
    if code == "model_not_found":
        return "not_found"
    if status == 400 and "api key not valid" in text:
        return "auth"
    return _BY_STATUS.get(status, "server" if status >= 500 else "bad_request")


def _retry_after(headers: Mapping[str, str]) -> timedelta | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", value := headers.get(name, "").strip()):
            return min(timedelta(seconds=float(value) * unit), _LONGEST_WAIT) or None
    try:
        date = parsedate_to_datetime(headers.get("retry-after", ""))
    except (ValueError, OverflowError):
        return None
    wait = date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)
    return min(wait, _LONGEST_WAIT) if wait > timedelta(0) else None
