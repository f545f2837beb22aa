"""Finding the credentials in a server's settings, and keeping them out of all that comes back."""

import base64
import json
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

HIDDEN = "[hidden]"
_SHORT = 8
_SECRET_NAME = re.compile(
    r"(token|secret|passw(or)?d|passphrase|credentials?|key|authorization|cookie|bearer|signature"
    r"|(?<![a-z])(auth|pass|pat|pwd|sig))$",
    re.IGNORECASE,
)
_PLAIN_NAME = re.compile(r"\w*PATH|HOME|USER|LANG|LC_\w+|TZ|TERM|NODE_ENV|Accept|Content-Type", re.IGNORECASE)
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+=.~-]{16,}")
_URL = re.compile(r"[A-Za-z][\w+.-]*://(?:([^/?#]*)@)?[^/?#]*([^?#]*)[?#]?(.*)")
_PAIR = re.compile(r"([\w.-]+)(?:=|:(?!//) ?)(.+)", re.DOTALL)
# Pydantic quotes the two ends of what it refuses, and half a secret matches no spelling.
_QUOTED_INPUT = re.compile(r" ?\[type=\w+, input_value=.*")


def in_setting(name: str, value: str, *, certain: bool = False) -> Iterator[str]:
    """The credentials in a variable, header or query. `certain` leaves out those that only may be one."""
    named = _SECRET_NAME.search(name)
    if named or not (certain or len(value) < _SHORT or _PLAIN_NAME.fullmatch(name) or _is_path(value)):
        yield value
        if found := re.fullmatch(r"([A-Za-z]+) +(\S+)", value.strip()):
            yield from [found[2]] if named or len(found[2]) >= _SHORT else []
            if found[1].lower() == "basic":
                with suppress(ValueError):
                    yield base64.b64decode(found[2]).decode().partition(":")[2]
    if not certain:
        yield from (part for part in re.findall(r'[=:] ?"?([^\s;,"]+)', value) if _TOKEN.fullmatch(part))
    yield from in_url(value, certain=certain)


def in_url(text: str, *, certain: bool = False) -> Iterator[str]:
    if not (found := _URL.fullmatch(text)):
        return
    login, path, query = found.groups("")
    user, _, password = login.partition(":")
    if password or (user and not certain and len(user) >= _SHORT):
        yield from (password or user, unquote(password or user))
    if login and not certain:
        yield base64.b64encode(f"{unquote(user)}:{unquote(password)}".encode()).decode()
    if not certain:
        yield from filter(_TOKEN.fullmatch, [user, *path.split("/"), *unquote(path).split("/")])
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        for spelling in {value, unquote_plus(value)}:
            yield from in_setting(name, spelling, certain=certain)


def in_command(words: Sequence[str], *, certain: bool = False) -> Iterator[str]:
    for before, word in pairwise(words):
        name, value = before if before.startswith("-") and "=" not in before else "", word
        while not (_SECRET_NAME.search(name) and value[:1] != "-") and (pair := _PAIR.fullmatch(value)):
            name, value = pair.groups()
        if not value.startswith("-"):
            yield from in_setting(name, value, certain=True)
        if not certain:
            yield from in_url(value)
            yield from filter(_TOKEN.fullmatch, value.split())


def _is_path(value: str) -> bool:
    with suppress(OSError):
        return value.startswith("/") and Path(value).exists()
    return False


class Redactor:
    """Replaces secrets as they are, and as JSON, a URL, `repr` or base64 would write them."""

    def __init__(self, secrets: Iterable[str]) -> None:
        spellings = {each for secret in secrets if secret.strip() for each in _spellings(secret.strip())}
        # A stand-in such as "x" must not eat the letters of other words.
        choices = [
            rf"(?<!\w){re.escape(each)}(?!\w)" if len(each) < _SHORT else re.escape(each)
            for each in sorted(spellings, key=len, reverse=True)
        ]
        self._text = re.compile("|".join(choices)) if choices else None
        self._bytes = [each.encode(errors="replace") for each in spellings if len(each) >= _SHORT]

    def text(self, text: str) -> str:
        return self._text.sub(HIDDEN, text) if self._text else text

    def problem(self, text: str) -> str:
        """For what the SDK has written."""
        return self.text(_QUOTED_INPUT.sub("", text))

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
            case int() if len(str(value)) >= _SHORT and self.text(str(value)) != str(value):
                return HIDDEN
        return value

    @contextmanager
    def over_logs(self) -> Iterator[None]:
        """Redact what is logged here and in the tasks that start here, by whichever library."""
        _watch_logs()
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


def _spellings(secret: str) -> set[str]:
    data, escaped = secret.encode(errors="replace"), json.dumps(secret)[1:-1]
    found = {secret, quote(data), quote(data, safe=""), quote_plus(data), repr(secret)[1:-1], escaped}
    found |= {escaped.replace("/", "\\/"), json.dumps(secret, ensure_ascii=False)[1:-1]}
    if len(secret) >= _SHORT:
        found.add(base64.b64encode(data).decode().rstrip("="))
    # Standard error is read a line at a time.
    return found | {line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORT}


_current: ContextVar[Redactor | None] = ContextVar("redactor", default=None)


@cache
def _watch_logs() -> None:
    """The SDK and its HTTP client log URLs and whole messages. A filter would miss their child loggers."""
    make = logging.getLogRecordFactory()

    def redacted(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make(*args, **kwargs)
        if redactor := _current.get():
            error = record.exc_info and record.exc_info[1]
            text = record.getMessage() + (f" ({type(error).__name__}: {error})" if error else "")
            record.msg, record.args, record.exc_info = redactor.problem(text), (), None
        return record

    logging.setLogRecordFactory(redacted)
