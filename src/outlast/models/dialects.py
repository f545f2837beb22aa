"""How the servers that share a wire format differ."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class Dialect:
    """The defaults suit a server of which nothing is known.

    Attributes:
        limit_field: What the output limit is called.
        least_limit: The lowest limit that it takes.
        call_id: A pattern for the call ids that it takes.
        effort: The fields that ask for a reasoning effort, on Chat Completions.
        echoes: The fields of its replies that it takes back.
        unsigned_message: What a turn with calls must have where it has no echo, as after a fallback.
        unsigned_call: The same, for the turn's first call.
        asks_usage: Whether a stream has usage only when asked.
        user_after_result: Whether a user's message may directly follow a result.
        marked_makers: Whose models cache a prompt only where it is marked.
        routes: Whether it passes requests on to the maker that a model's name starts with.
        truncates: Whether it cuts a prompt that is too long without saying so.
    """

    limit_field: str = "max_tokens"
    least_limit: int = 1
    call_id: str = r"(?s).+"
    effort: Callable[[str], Json] = field(default=lambda effort: {"reasoning_effort": effort})
    echoes: tuple[str, ...] = ("reasoning_content", "reasoning_details", "extra_content")
    unsigned_message: Json = field(default_factory=dict)
    unsigned_call: Json = field(default_factory=dict)
    asks_usage: bool = True
    user_after_result: bool = True
    marked_makers: tuple[str, ...] = ()
    routes: bool = False
    truncates: bool = False


def _deepseek_effort(effort: str) -> Json:
    if effort == "none":
        return {"thinking": {"type": "disabled"}}
    return {"thinking": {"type": "enabled"}, "reasoning_effort": effort}


ANY_CHAT = Dialect()
ANY_RESPONSES = Dialect(limit_field="max_output_tokens", call_id=r".{1,64}")
OPENAI_CHAT = Dialect(limit_field="max_completion_tokens", call_id=r".{1,40}")
OPENAI = Dialect(limit_field="max_output_tokens", call_id=r".{1,64}", least_limit=16)
ANTHROPIC = Dialect(call_id=r"[A-Za-z0-9_-]+")
OPENROUTER = Dialect(
    call_id=r"[A-Za-z0-9_-]{1,64}",
    effort=lambda effort: {"reasoning": {"effort": effort}},
    echoes=("reasoning_details",),
    marked_makers=("anthropic",),
    routes=True,
)
GROQ = Dialect(echoes=())
DEEPSEEK = Dialect(
    effort=_deepseek_effort, echoes=("reasoning_content",), unsigned_message={"reasoning_content": ""}
)
MISTRAL = Dialect(call_id=r"[A-Za-z0-9]{9}", echoes=(), asks_usage=False, user_after_result=False)
GEMINI = Dialect(
    echoes=("extra_content",),
    unsigned_call={"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}},
)
OLLAMA = Dialect(echoes=(), truncates=True)
