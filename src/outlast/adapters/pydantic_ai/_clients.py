"""What the vendors' clients need so that a call is one request, whose connection ends with it.

The hooks act only within `one_request`, so a client's other users notice nothing.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from typing import Any

_RESPONSES: ContextVar[list[Any] | None] = ContextVar("responses", default=None)


def is_boto(client: object) -> bool:
    return hasattr(getattr(client, "meta", None), "events")


@asynccontextmanager
async def one_request(client: Any) -> AsyncIterator[None]:
    if is_boto(client):
        # Pydantic AI's `max_retries` does not reach boto.
        event = "needs-retry.bedrock-runtime.ConverseStream"
        client.meta.events.register_first(event, _no_retry, unique_id=__name__)
    with suppress(AttributeError):
        # Google's client leaves a response open if it is cancelled between two chunks.
        if _keep not in (hooks := client._api_client._async_httpx_client.event_hooks["response"]):
            hooks.append(_keep)
    responses: list[Any] = []
    token = _RESPONSES.set(responses)
    try:
        yield
    finally:
        _RESPONSES.reset(token)
        for response in responses:
            await response.aclose()


def _no_retry(**_: object) -> bool | None:
    """Boto takes the first answer that is not None."""
    return None if _RESPONSES.get() is None else False


async def _keep(response: object) -> None:
    if (responses := _RESPONSES.get()) is not None:
        responses.append(response)
