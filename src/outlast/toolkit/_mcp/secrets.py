"""Finding the credentials in a server's settings."""

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, unquote_plus

from outlast.base.redaction import SECRET_NAME, SHORT

_PLAIN_NAME = re.compile(r"\w*PATH|HOME|USER|LANG|LC_\w+|TZ|TERM|NODE_ENV|Accept|Content-Type", re.IGNORECASE)
_TOKEN = re.compile(r"(?=.*\d)(?=.*[A-Za-z])(?=.*[A-Za-z\d]{12})[\w+=.~-]{16,}")
_URL = re.compile(r"[A-Za-z][\w+.-]*://(?:([^/?#]*)@)?[^/?#]*([^?#]*)[?#]?(.*)")
_PAIR = re.compile(r"([\w.-]+)(?:=|:(?!//) ?)(.+)", re.DOTALL)


def in_setting(name: str, value: str, *, certain: bool = False) -> Iterator[str]:
    """The credentials in a variable, header or query. `certain` leaves out those that only may be one."""
    named = SECRET_NAME.search(name)
    if named or not (certain or len(value) < SHORT or _PLAIN_NAME.fullmatch(name) or _is_path(value)):
        yield value
        if found := re.fullmatch(r"([A-Za-z]+) +(\S+)", value.strip()):
            yield from [found[2]] if named or len(found[2]) >= SHORT else []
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
    if password or (user and not certain and len(user) >= SHORT):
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
        while not (SECRET_NAME.search(name) and value[:1] != "-") and (pair := _PAIR.fullmatch(value)):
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
