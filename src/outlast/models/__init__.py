"""Model providers, and all that one of your own needs. httpx and the price list load on first use."""

from outlast.base.media import Image, Media
from outlast.core.context.messages import (
    AssistantMessage,
    Call,
    Echo,
    Message,
    Prompt,
    Reply,
    ResultMessage,
    Stop,
    ToolSpec,
    UserMessage,
)
from outlast.core.spending.usage import Prices, Usage

from .hosted import warm_up
from .names import resolve, with_fallbacks
from .pool import connections
from .protocol import ErrorKind, Model, ModelError, Stream
from .settings import ModelSettings

__all__ = [
    "AssistantMessage",
    "Call",
    "Echo",
    "ErrorKind",
    "Image",
    "Media",
    "Message",
    "Model",
    "ModelError",
    "ModelSettings",
    "Prices",
    "Prompt",
    "Reply",
    "ResultMessage",
    "Stop",
    "Stream",
    "ToolSpec",
    "Usage",
    "UserMessage",
    "connections",
    "resolve",
    "warm_up",
    "with_fallbacks",
]
