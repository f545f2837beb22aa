"""Tool calls that a model wrote into its text, because it or its server got the format wrong."""

import re
from collections.abc import Collection

from .embedded_json import embedded_json

# The markup of the usual chat templates, followed by a call or by the end of a cut-off reply.
_MARKUP = re.compile(
    r"(?:<(?:\w{1,20}:)?(?:tool_calls?|function_calls?|tool_use)>|\[TOOL_CALLS\]|<\|python_tag\|>)"
    r"\s{0,100}(?:[{\[<]|[\w.-]{1,64}(?:[({\[<]|\s{1,100}[{<])|\Z)"
    r"|<function=[\w.-]{1,64}>|<[|\uff5c]tool[_\u2581]calls?[\w\u2581]{0,30}[|\uff5c]>|\bto=functions\.\w"
)
_TOOL_BLOCK = re.compile(r"^```tool_(?:call|code)\b", re.MULTILINE)
_CODE = re.compile(r"```.*?(?:```|\Z)|`[^`\n]{1,200}`", re.DOTALL)
_OPENS_JSON = re.compile(r'[\s[]*[{"]')
_NAME_KEYS = ("name", "tool", "tool_name", "function")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input"}


def has_call_in_text(text: str, tools: Collection[str] = (), answer_fields: Collection[str] = ()) -> bool:
    """Whether the text has a call's markup outside quoted code, or ends with JSON that calls one of `tools`.

    JSON that has only `answer_fields` is a typed answer.
    """
    values = embedded_json(text) if text.rstrip("` \t\r\n").endswith(("}", "]")) else []
    if values and _is_call(values[-1], tools, answer_fields):
        return True
    # In a reply that is all JSON, markup can only be the content of a string.
    if len(values) == 1 and _OPENS_JSON.match(text):
        return False
    return bool(_TOOL_BLOCK.search(text) or (_MARKUP.search(text) and _MARKUP.search(_CODE.sub("`", text))))


def _is_call(value: object, tools: Collection[str], answer_fields: Collection[str]) -> bool:
    match value:
        case dict() if value.keys() <= set(answer_fields):
            return False
        case [dict() as inner, *_] | {"tool_calls": [inner, *_]} | {"function": dict() as inner}:
            return _is_call(inner, tools, answer_fields)
        case dict():
            named = any(isinstance(value.get(key), str) and value[key] in tools for key in _NAME_KEYS)
            return named and not _ARGUMENT_KEYS.isdisjoint(value)
    return False
