"""Keeping secrets out of text: those whose values are known, and those that their place gives away."""

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from .credentials import Span, find_credentials
from .text import describe

HIDDEN = "[hidden]"
SHORT = 8
# How much of the text on each side of a cut `Redactor.part` should be given.
MARGIN = 4096
SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|key|authorization|cookie|bearer|signature"
    r"|(?<![a-z])(auth|pass|pat|pwd|sig))$",
    re.IGNORECASE,
)
_VARIANT = re.compile(r"(s|_?\d+|_(base|b64|base64|json|value|prod|live|dev|test|old|new))$", re.IGNORECASE)
_SECRET_ADDRESS = re.compile(r"webhook(_url)?$", re.IGNORECASE)
_WORD = re.compile(r"[A-Za-z][a-z_-]{,10}|[A-Z_-]{,11}")
_PATH = re.compile(r"(?!(?=.*[A-Z])(?=.*\d)[A-Za-z\d+/=]{32,}$)[~.]{,2}/")
# Pydantic quotes the two ends of what it refuses, and half a secret matches no spelling.
_QUOTED_INPUT = re.compile(r" ?\[type=\w+, input_value=.*")


def in_environment(variables: Mapping[str, str]) -> Iterator[str]:
    """The values of variables with a secret's name, and the credentials inside any variable."""
    for name, value in variables.items():
        named = SECRET_NAME.search(name) or SECRET_NAME.search(_VARIANT.sub("", name))
        if (named or _SECRET_ADDRESS.search(name)) and not _PATH.match(value):
            yield value
        if name.upper().endswith("_HEADERS"):
            pairs = (pair.partition("=") for pair in unquote(value).split(","))
            yield from in_environment({key.strip(): each.rpartition(" ")[2] for key, _, each in pairs})
        for start, end in find_credentials(value, strict=False):
            yield from (value[start:end], unquote(value[start:end]))


def is_distinctive(secret: str) -> bool:
    """Whether it can be hidden wherever it occurs. "x" and "postgres" are also ordinary text."""
    return len(secret.strip()) >= SHORT and not _WORD.fullmatch(secret.strip())


class Redactor:
    """Replaces secrets as they are, and as JSON, a URL, `repr` or base64 would write them."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        spellings = {each for secret in secrets if secret.strip() for each in _spellings(secret.strip())}
        self._spellings = sorted(spellings, key=len, reverse=True)
        self._bytes = [each.encode(errors="replace") for each in self._spellings if len(each) >= SHORT]

    def also(self, secrets: Iterable[str]) -> "Redactor":
        """One that hides these too."""
        more = Redactor(secrets)
        more._spellings += self._spellings
        more._bytes = sorted([*more._bytes, *self._bytes], key=len, reverse=True)
        return more

    def text(self, text: str) -> str:
        """Hide the known values, and nothing else."""
        return _hide(text, self._known(text))

    def result(self, text: str) -> str:
        """Also hide the credentials in addresses and headers. Signed links still work."""
        return _hide(text, self._all(text, strict=False))

    def error(self, text: str) -> str:
        """As `result`, and what only may be a credential is hidden too."""
        return _hide(text, self._all(text, strict=True))

    def problem(self, text: str) -> str:
        """As `error`, for what a library has written."""
        return self.error(_QUOTED_INPUT.sub("", text))

    def describe(self, error: BaseException) -> str:
        return self.problem(describe(error))

    def part(self, before: str, text: str, after: str) -> str:
        """As `result`, for a text that is cut out from between two others, perhaps through a secret."""
        spans, skip = self._all(before + text + after, strict=False), len(before)
        inside = ((max(start - skip, 0), min(end - skip, len(text))) for start, end in spans)
        return _hide(text, (span for span in inside if span[0] < span[1]))

    def loses(self, old: str, new: str) -> bool:
        """Whether `new` lacks something that is hidden when `old` is shown."""
        before, after = (
            Counter(text[start:end] for start, end in self._all(text, strict=True)) for text in (old, new)
        )
        return bool(before - after)

    def data(self, data: bytes) -> bytes:
        """The length stays the same, so that offsets within a file still hold."""
        for secret in self._bytes:
            data = data.replace(secret, b"*" * len(secret))
        return data

    def json(self, value: Any) -> Any:
        match value:
            case str():
                return self.text(value)
            case dict():
                return {self.text(key): self.json(item) for key, item in value.items()}
            case list():
                return [self.json(item) for item in value]
            case int() if len(str(value)) >= SHORT and self.text(str(value)) != str(value):
                return HIDDEN
        return value

    def _all(self, text: str, *, strict: bool) -> Iterator[Span]:
        return chain(self._known(text), find_credentials(text, strict=strict))

    def _known(self, text: str) -> Iterator[Span]:
        for each in self._spellings:
            if each in text:
                # A stand-in such as "x" must not eat the letters of other words.
                pattern = rf"(?<!\w){re.escape(each)}(?!\w)" if len(each) < SHORT else re.escape(each)
                yield from (found.span() for found in re.finditer(pattern, text))


def _hide(text: str, spans: Iterable[Span]) -> str:
    """Spans that overlap get one mark."""
    kept, done = [], 0
    for start, end in sorted(spans):
        if start >= done:
            kept.append(text[done:start])
        done = max(done, end)
    return HIDDEN.join([*kept, text[done:]])


def _spellings(secret: str) -> set[str]:
    data, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    found = {secret, quote(data), quote(data, safe=""), quote_plus(data), repr(secret)[1:-1], escaped}
    found |= {escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    if len(secret) >= SHORT:
        found.add(base64.b64encode(data).decode().rstrip("="))
    # Standard error is read a line at a time.
    return found | {line.strip() for line in secret.splitlines() if len(line.strip()) >= SHORT}
