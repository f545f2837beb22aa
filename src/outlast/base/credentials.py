"""Finding credentials by their place in a text: in an address, or after the name of a header.

Source code and links must come through whole, so a template or a placeholder is not a credential.
Each pattern starts with a literal, which is quick to search for, and none scans a stretch twice.
"""

import re
from collections.abc import Iterator

Span = tuple[int, int]

_LOGIN = re.compile(r""":\\?/\\?/([^\s/?#"'`<>\\]+)@""")
_PORT = re.compile(r"\d+[,;|)\]]")

_ENDINGS = "key token secret password passwd pwd pass auth authorization jwt sig signature credential"
_PARAMETER = (
    rf"([\w.-]++)=(?i:{'|'.join(f'(?<={ending}=)' for ending in _ENDINGS.split())})"
    r"""([^\s&?#"'`<>\\,;|()\[\]{}]++)"""
)
_PARAMETERS = [re.compile(start + _PARAMETER) for start in (r"\?", "&(?:amp;)?", r"\\u0026")]
_PAGING = re.compile(r"pag(e|ing|ination)|next|prev|continu|cursor|sync|skip|delta|resum|start|scroll")
_SIGNED = re.compile(r"(.*[_.-])?(sig|signature)|x-(amz|goog)-.*")
_CERTAIN = re.compile(
    r".*(token|secret|passw(or)?d|pwd|jwt|(api|access|secret|private|subscription|auth|app)[_.-]?key)|pass"
)
_LIKELY = re.compile(r"key|auth|authorization|credential")

_QUOTE = r"""\\{0,3}["']"""
# `Name: value`, `"Name": "value"`, `(b"name", b"value")`, `["Name"] = "value"` and `name="value"`.
_BETWEEN = (
    rf"(?:(?P<closed>{_QUOTE})(?: ?: ?|(?P<comma>, ?)|\] = | ?=> ?)|:[ \t]{{0,8}}+|=(?={_QUOTE}))"
    rf"(?P<opened>\[?b?{_QUOTE})?+"
)
_WORD = r"(?P<value>[\w.~+/=%:!@*^-]++)"
_FIELD = rf"""[\w.-]++=(?:{_QUOTE}[\w.~+/=%:@|, -]++{_QUOTE}|[^\s,;"'`\\<>(){{}}\[\]$]++)"""
_KEY_HEADERS = (
    *("api-key", "auth-key", "access-key", "subscription-key", "functions-key"),
    *("api-token", "auth-token", "access-token", "private-token", "security-token"),
    *("session-token", "vault-token"),
)
_KEY_HEADER = "|".join(f"(?<={name})" for name in _KEY_HEADERS)
_HEADERS = [
    (word.encode(), re.compile((word + rest).encode()))
    for word, rest in (
        (
            "authorization",
            rf"{_BETWEEN}(?P<scheme>(?:[a-z-]{{2,20}}|aws4-hmac-sha256) )?+"
            rf"(?:(?<= )(?P<fields>{_FIELD}(?:, ?{_FIELD})++)|{_WORD})",
        ),
        ("cookie", rf"{_BETWEEN}(?P<fields>{_FIELD}(?:; ?{_FIELD})*+)"),
        ("-key", rf"(?:{_KEY_HEADER}){_BETWEEN}{_WORD}"),
        ("-token", rf"(?:{_KEY_HEADER}){_BETWEEN}{_WORD}"),
        ("apikey", _BETWEEN + _WORD),
        ("bearer ", r"(?P<value>[\w.~+/=-]{16,}+)"),
    )
]

_PLACEHOLDER = re.compile(
    r"\$([A-Z_][A-Z_\d]*|[A-Za-z_]*|\d|\(.*)|%([sv]?|\(.*|[A-Z_]+%)|[:@][A-Za-z_]+|.*[{}].*"
    r"|\[hidden\]|[*.xX…=-]+|[A-Z]+(_[A-Z]+)+"
    r"|(?i:your[a-z_-]*|(my|api|access)?[_-]?(key|token)s?|password|none|null|true|false|undefined|string)"
)
_RANDOM = re.compile(r"[A-Za-z\d]{20}|(?<![A-Za-z\d])(?=[A-Za-z]*+\d)[A-Za-z\d]{6}")
_IDENTIFIER = re.compile(r"[A-Za-z_.]++\d{0,2}+[A-Za-z_.]*+")
_PROSE = re.compile(r"[a-z]+ [a-z]")
# No test of a value needs more of it than this.
_SAMPLE = 200


def find_credentials(text: str, *, strict: bool) -> Iterator[Span]:
    """`strict` adds what a reader may need: a link's signature, and a doubtful value such as `?key=name`."""
    if "@" in text:
        yield from _in_logins(text)
    if "=" in text:
        yield from _in_queries(text, strict)
    # One byte for each character, so that places in it are places in the text.
    folded = text.encode("ascii", "replace").lower()
    for word, pattern in _HEADERS:
        for found in pattern.finditer(folded):
            if span := _in_header(text, word, found, strict):
                yield span


def _is_literal(value: str) -> bool:
    return bool(value) and not _PLACEHOLDER.fullmatch(value[:_SAMPLE])


def _is_random(value: str) -> bool:
    return not value.isdigit() and bool(_RANDOM.search(value[:_SAMPLE]))


def _in_logins(text: str) -> Iterator[Span]:
    for found in _LOGIN.finditer(text):
        user, _, password = found[1].partition(":")
        start, end = found.span(1)
        if len(user) >= 16 and user.isascii() and _is_random(user) and _is_literal(user) and "@" not in user:
            yield start, end
        elif password != user and _is_literal(password) and not _PORT.match(password):
            yield end - len(password), end


def _in_queries(text: str, strict: bool) -> Iterator[Span]:
    for pattern in _PARAMETERS:
        for found in pattern.finditer(text):
            name, value = found[1][-_SAMPLE:].lower(), found[2].rstrip(".:")
            if _PAGING.search(name) or not _is_literal(value) or text.startswith(("(", "{"), found.end()):
                continue
            if _SIGNED.fullmatch(name):
                secret = strict
            elif _LIKELY.fullmatch(name):
                secret = strict or _is_random(value)
            else:
                secret = bool(_CERTAIN.fullmatch(name))
            if secret:
                yield found.start(2), found.start(2) + len(value)


def _in_header(text: str, word: bytes, found: re.Match[bytes], strict: bool) -> Span | None:
    parts = found.groupdict()
    start, end = found.span("fields" if parts.get("fields") else "value")
    value, quoted = text[start:end].rstrip(".:"), parts.get("opened")
    # A variable in a dict, a call, an index, or the start of a template.
    if (parts.get("closed") and not quoted) or text.startswith(("(", "[", "{", "$"), end):
        return None
    if parts.get("fields"):
        written = quoted or text[found.start()].isupper()
        secret = "%s" not in value and bool(written or _is_random(value))
    elif not _is_literal(value) or value.lower() in ("bearer", "basic"):
        secret = False
    elif parts.get("scheme") in (b"bearer ", b"basic ", b"token ") or (
        word[:1] == b"-" and not parts["comma"]
    ):
        secret = bool(quoted) or not _PROSE.match(text, start)
    elif quoted and not parts["comma"]:
        secret = strict or _is_random(value)
    else:
        secret = _is_random(value) and not _IDENTIFIER.fullmatch(value)
    return (start, start + len(value)) if secret else None
