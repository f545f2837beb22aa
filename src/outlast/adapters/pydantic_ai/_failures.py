"""Pydantic AI's errors in Outlast's kinds, with no credential in them."""

import json
import os
from contextlib import suppress
from datetime import timedelta
from operator import attrgetter
from typing import Any

from pydantic_ai import exceptions as e

from outlast.base.redaction import Redactor, in_environment, is_distinctive
from outlast.base.text import describe
from outlast.models._wire.failures import failure
from outlast.models.endpoint import texts_in
from outlast.models.protocol import ErrorKind, ModelError

# A class comes before its bases.
_KINDS: dict[type[Exception], ErrorKind] = {
    e.ModelQuotaExceededError: "billing",
    e.ModelRateLimitError: "rate_limit",
    e.ModelUnavailableError: "overloaded",
    e.ModelContextWindowExceededError: "context_overflow",
    e.ModelAuthenticationError: "auth",
    e.ModelNotFoundError: "not_found",
    e.ModelConnectionError: "connection",
    e.ModelRequestTimeout: "connection",
    e.ModelServerError: "server",
}
# Where the vendors' clients keep their credentials. Reading these refreshes none.
_CREDENTIALS = (
    "api_key",
    "auth_token",
    "access_token",
    "aws_secret_key",
    "aws_session_token",
    "_azure_ad_token",
    "_custom_headers",
    "_api_client.api_key",
    "_api_client._credentials.token",
    "_request_signer._auth_token.token",
    "_request_signer._credentials.__dict__",
)


def to_model_error(error: Exception) -> ModelError:
    """It is not yet redacted."""
    kind = next((kind for known, kind in _KINDS.items() if isinstance(error, known)), None)
    wait = getattr(error, "retry_after", None)
    retry_after = timedelta(seconds=min(wait, 86_400)) if wait else None
    if isinstance(error, e.ModelHTTPError):
        body = error.body.get("Error", error.body) if isinstance(error.body, dict) else error.body
        if isinstance(body, dict) and "Message" in body:  # As boto has it.
            body = {"message": f"{body.get('Code')}: {body['Message']}"}
        text = body if isinstance(body, str) else json.dumps(body, default=str)
        read = failure(error.status_code, error.headers or {}, text)
        if kind in (None, read.kind) or read.kind in ("billing", "context_overflow", "too_large"):
            read.retry_after = read.retry_after or retry_after
            return read
        return ModelError(kind or read.kind, str(read), retry_after=read.retry_after or retry_after)
    if isinstance(error, e.ModelRequestRejectedError | e.UserError):
        return ModelError(kind or "bad_request", str(error))
    if isinstance(error, e.ModelAPIError | e.UnexpectedModelBehavior):
        return ModelError(kind or "server", str(error), retry_after=retry_after)
    if type(error).__name__ in ("NoCredentialsError", "DefaultCredentialsError", "RefreshError"):
        return ModelError("auth", describe(error))
    return ModelError("connection" if isinstance(error, OSError) else "bad_request", describe(error))


def redactor_for(client: object, added: list[Any]) -> Redactor:
    """`added` has the headers and fields that go with each request. Any text in them may be a secret."""
    held = list(added)
    for path in _CREDENTIALS:
        with suppress(Exception):
            held.append(attrgetter(path)(client))
    secrets = [*texts_in(held), *in_environment(os.environ)]
    secrets += [each.partition(" ")[2] for each in secrets]  # The token in "Bearer token".
    return Redactor(filter(is_distinctive, secrets))
