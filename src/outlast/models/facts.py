"""What is known about models, by name, so that it also holds behind a gateway."""

import re
from dataclasses import dataclass
from datetime import date
from functools import lru_cache
from typing import Any, Literal


@dataclass(frozen=True, slots=True, kw_only=True)
class MediaLimits:
    """The defaults suit a server of which nothing is known.

    Attributes:
        side: The most pixels on an image's longer side.
        side_of_many: The same, in a request with more than 20 images.
        image_bytes: The size of one image, before base64.
        images: How many images a request holds.
        request_bytes: The size of a whole request.
    """

    side: int = 5400
    side_of_many: int = 5400
    image_bytes: int = 3_750_000
    images: int = 100
    request_bytes: int = 32_000_000


CLAUDE_MEDIA = MediaLimits(side=8000, side_of_many=2000)


@dataclass(frozen=True, slots=True, kw_only=True)
class Facts:
    """The table gives the first group. A server's refusals correct it, and give the second.

    Attributes:
        max_output: The longest reply, in tokens.
        thinking_budget: Whether it thinks to a budget of tokens, and not adaptively.
        thinking_off: The type of thinking that turns it off, or None if it always thinks.
        binds_thinking: Whether a thought is refused once anything before it has changed.
        schema: Whether it has structured output, and can call tools while that is on.
        object_root: Whether an answer's schema must describe an object.
        completion_limit: Whether Chat Completions needs the output limit as `max_completion_tokens`.
        chat_tools: Whether Chat Completions takes tools while it reasons.
        caches_instructions: Whether Responses caches its top-level `instructions`.
        loads_tools: Whether a tool can be loaded in mid conversation, which keeps the cached prefix.
        documents: Whether it reads PDFs.
        media: Its limits, where they are the model's and not the vendor's.
        retires: When the vendor stops serving it. `successor` is a current name.
        total_tokens: The most that a prompt and its output limit add up to.
        request_bytes: A size of request that passes, where a larger one did not.
        needs_responses: Whether the server sends its Chat Completions requests to Responses.
        drops_thinking: Whether the server can be asked to drop stale thoughts.
        takes_echoes: Whether the server takes its reasoning back.
        takes_patterns: Whether the server can turn the patterns in tools' schemas into its grammar.
        checks_images: Whether the server refuses an image whose header cannot be read.
        refused: The hashes of schemas and files that the server refuses.
        tier: The service tier that a request which names none is served at.
        room: The output limit that fits the prompt in hand. It is not remembered.
        file_left_out: Whether a file of the prompt in hand has been refused. It is not remembered.
    """

    max_output: int | None = None
    thinking_budget: bool = False
    thinking_off: str | None = "disabled"
    binds_thinking: bool = False
    schema: Literal["no", "alone", "with_tools"] = "alone"
    object_root: bool = False
    completion_limit: bool = False
    chat_tools: bool = True
    caches_instructions: bool = True
    loads_tools: bool = False
    documents: bool = True
    media: MediaLimits | None = None
    retires: date | None = None
    successor: str | None = None

    total_tokens: int | None = None
    request_bytes: int | None = None
    needs_responses: bool = False
    drops_thinking: bool = True
    takes_echoes: bool = True
    takes_patterns: bool = True
    checks_images: bool = False
    refused: frozenset[int] = frozenset()
    tier: str | None = None
    room: int | None = None
    file_left_out: bool = False


_SNAPSHOT = r"(-\d{4}(-\d\d-\d\d)?)?$"
_CLAUDE_4_0 = r"claude-(sonnet|opus)-4(-0|-\d{8}|@|$)"

# Each pattern is matched at the start of a name whose dots are hyphens. Later rows override earlier ones.
_TABLE: dict[str, dict[str, Any]] = {
    r"claude": {"media": CLAUDE_MEDIA, "schema": "with_tools", "successor": "claude-sonnet-5-5"},
    rf"claude-3|{_CLAUDE_4_0}": {"thinking_budget": True, "schema": "no"},
    r"claude-opus-4-1": {"thinking_budget": True, "max_output": 32_000},
    r"claude-(haiku|sonnet|opus)-4-5": {"thinking_budget": True, "max_output": 64_000},
    r"claude-((sonnet|opus)-4-[678]|(haiku|sonnet|opus|fable|mythos)-5)": {"max_output": 128_000},
    r"claude-((haiku|sonnet|opus)-5-[56]|fable-5-[12]|mythos-5-2)": {"binds_thinking": True},
    r"claude-((haiku|sonnet|opus)-(4-[5-8]|5)|(fable|mythos)-5)|gpt-(5-[4-6]|6)": {"loads_tools": True},
    r"claude-(fable|mythos|opus-5-[56]|sonnet-5-6)": {"thinking_off": None},
    r"claude-sonnet-5-5": {"thinking_off": "between_tools"},
    r"claude-sonnet-4-5": {"retires": date(2026, 11, 30)},
    r"claude-opus-4-5": {"retires": date(2027, 1, 22), "successor": "claude-opus-5-5"},
    r"gpt-(3-5|4o?|5|6)|o[134]": {"schema": "with_tools", "object_root": True, "successor": "gpt-6.1-sol"},
    rf"gpt-(3-5-turbo|4|4-turbo){_SNAPSHOT}": {"max_output": 4096, "schema": "no"},
    rf"gpt-4o(-mini)?{_SNAPSHOT}": {"max_output": 16_384},
    r"gpt-4-1": {"max_output": 32_768},
    r"gpt-[56]": {"max_output": 128_000, "completion_limit": True},
    r"gpt-5(-\d)?-chat": {"max_output": 16_384},
    r"o[134]": {"max_output": 100_000, "completion_limit": True},
    rf"gpt-3-5|(gpt-4|o3-mini){_SNAPSHOT}": {"documents": False},
    r"gpt-(5-6|6)": {"chat_tools": False},
    r"gpt-6-(astra|1-sol|[23])": {"thinking_off": None},
    r"gpt-6-[23]": {"caches_instructions": False},
    r"gpt-5(-\d)?-chat|gpt-5(-[12])?-codex": {"retires": date(2026, 8, 10)},
    rf"(gpt-(3-5-turbo|4|4-turbo|4-1-nano)|o1(-pro)?|o[34]-mini){_SNAPSHOT}": {"retires": date(2026, 10, 23)},
    rf"(gpt-5(-mini|-nano|-pro)?|o3(-pro)?){_SNAPSHOT}": {"retires": date(2026, 12, 11)},
    rf"gpt-(4o|4-1)(-mini)?{_SNAPSHOT}": {"retires": date(2027, 1, 14)},
    r"gemini-(2-5|3)": {"max_output": 65_536},
    r"gemini-2-5-(flash|pro)$": {"retires": date(2026, 12, 1), "successor": "gemini-3.8-flash"},
    r"deepseek-(flash|v4)": {"max_output": 393_216},
    r"deepseek-(chat|reasoner)$": {"retires": date(2026, 7, 24), "successor": "deepseek-flash"},
}
_MAKER = re.compile(r".*(?:/|\b(?:anthropic|openai)\.)")


@lru_cache(maxsize=1024)
def facts_of(model: str) -> Facts:
    """A gateway's prefix, as in `anthropic/claude-sonnet-5.5` or `us.anthropic.claude-...`, is ignored."""
    name = model.lower()
    name = name[prefix.end() if (prefix := _MAKER.match(name)) else 0 :].replace(".", "-")
    known: dict[str, Any] = {}
    for pattern, row in _TABLE.items():
        if re.match(rf"(?:{pattern})\b", name):
            known |= row
    return Facts(**known)
