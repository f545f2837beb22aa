"""How the servers that share a wire format differ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from outlast.models.facts import CLAUDE_MEDIA, MediaLimits

Json = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """The defaults suit a server of which nothing is known.

    Attributes:
        limit_field: What the output limit is called.
        least_limit: The lowest limit that it takes.
        default_limit: The limit for an unknown model, where sending none would not get the longest reply.
        call_id: A pattern for the call ids that it takes.
        effort: The fields that ask for a reasoning effort, on Chat Completions.
        echoes: The fields of its replies that it takes back.
        unsigned_message: What an assistant's turn must have where it has no echo, as after a fallback.
        unsigned_call: The same, for the turn's first call.
        asks_usage: Whether a stream has usage only when asked.
        user_after_result: Whether a user's message may directly follow a result.
        marked_makers: Whose models cache a prompt only where it is marked.
        routes: Whether it passes requests on to the maker that a model's name starts with.
        truncates: Whether it cuts a prompt that is too long without saying so.
        forbids_tools: Whether it can be sent tools that the model may not call.
        document: The type of a part that holds a PDF on Chat Completions, or None if it takes no PDF.
        media: Its limits on images and requests.
    """

    limit_field: str = "max_tokens"
    least_limit: int = 1
    default_limit: int | None = None
    call_id: str = r"(?s).+"
    effort: Callable[[str], Json] = field(default=lambda effort: {"reasoning_effort": effort})
    echoes: tuple[str, ...] = ("reasoning", "reasoning_content", "reasoning_details", "extra_content")
    unsigned_message: Json = field(default_factory=dict)
    unsigned_call: Json = field(default_factory=dict)
    asks_usage: bool = True
    user_after_result: bool = True
    marked_makers: tuple[str, ...] = ()
    routes: bool = False
    truncates: bool = False
    forbids_tools: bool = True
    document: Literal["file", "document_url", "image_url"] | None = "file"
    media: MediaLimits = field(default_factory=MediaLimits)


def _deepseek_effort(effort: str) -> Json:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


ANY_CHAT = Dialect()
ANY_RESPONSES = Dialect(limit_field="max_output_tokens", call_id=r".{1,64}")
OPENAI_CHAT = Dialect(limit_field="max_completion_tokens", call_id=r".{1,40}")
OPENAI = Dialect(limit_field="max_output_tokens", call_id=r".{1,64}", least_limit=16)
ANTHROPIC = Dialect(call_id=r"[A-Za-z0-9_-]+", default_limit=64_000, media=CLAUDE_MEDIA)
OPENROUTER = Dialect(
    call_id=r"[A-Za-z0-9_-]{1,64}",
    effort=lambda effort: {"reasoning": {"effort": effort}},
    echoes=("reasoning_details",),
    marked_makers=("anthropic",),
    routes=True,
)
GROQ = Dialect(echoes=(), document=None, media=MediaLimits(images=5, image_bytes=2_900_000))
DEEPSEEK = Dialect(
    effort=_deepseek_effort,
    echoes=("reasoning_content",),
    unsigned_message={"reasoning_content": ""},
    default_limit=64_000,
    document=None,
)
MISTRAL = Dialect(
    call_id=r"[A-Za-z0-9]{9}",
    echoes=("thinking",),
    asks_usage=False,
    user_after_result=False,
    forbids_tools=False,
    document="document_url",
    media=MediaLimits(images=8),
)
GEMINI = Dialect(
    echoes=("extra_content",),
    unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
    document="image_url",
    media=MediaLimits(request_bytes=20_000_000),
)
OLLAMA = Dialect(echoes=("reasoning",), truncates=True, document=None)
