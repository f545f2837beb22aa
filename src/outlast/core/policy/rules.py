"""Subjects, which say what a call would touch, and the rules that match them."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any, Literal, get_args

from pydantic import Field, model_validator
from wcmatch import glob

from outlast.base.records import InputModel, Record, empty
from outlast.base.text import clip, suggest

Act = Literal["read", "write", "exec", "net", "tool"]
Effect = Literal["allow", "ask", "deny"]
MAX_RULE = 1000

_PATH_FLAGS = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX


class Subject(Record):
    """One thing that a call would do.

    The target of a `read` or `write` is the resolved path from the workspace, with forward slashes.
    `barred` says why it is denied whatever the rules say, and `guarded` why it is denied unless a
    rule names it literally. `aliases` are other spellings of the target, for rules that restrict.
    `unseen` says why a line may run commands that cannot be named, so that only `exec:*` matches it.
    """

    act: Act
    target: str
    barred: str | None = None
    guarded: str | None = None
    aliases: tuple[str, ...] = ()
    unseen: str = Field(default="", exclude_if=empty)

    def __str__(self) -> str:
        return f"{self.act}:{clip(self.target, 300)}"


class Rule(InputModel):
    """`act:pattern`, written as that text or as an object."""

    act: Act
    pattern: str
    effect: Effect = "allow"

    @model_validator(mode="before")
    @classmethod
    def _read(cls, data: Any) -> Any:
        if isinstance(data, str):
            act, colon, pattern = data.partition(":")
            if not colon:
                raise ValueError(f'rule "{clip(data, 80)}" is not written act:pattern, as in "write:src/**"')
            data = {"act": act.strip(), "pattern": pattern}
        if (
            isinstance(data, dict)
            and isinstance(data.get("act"), str)
            and isinstance(data.get("pattern"), str)
        ):
            return {**data, "pattern": _tidy(data["act"], data["pattern"])}
        return data

    def __str__(self) -> str:
        return f"{self.act}:{self.pattern}"

    def matches(self, subject: Subject, *, widely: bool = False) -> bool:
        """`widely` is for rules that restrict: any letter case, and all that is inside a matching folder."""
        if self.act != subject.act:
            return False
        if subject.unseen:
            return self.pattern == "*"
        match = _matcher(self.act, self.pattern, widely)
        return match(subject.target) or (widely and any(map(match, subject.aliases)))

    def reaches(self, folder: str, *, widely: bool = False) -> bool:
        """Whether this rule on paths may match something inside the folder."""
        parts, names = self.pattern.split("/"), folder.split("/")
        for part, name in zip(parts, names, strict=False):
            if part == "**":
                return True
            if not _matcher(self.act, part, widely)(name):
                return False
        return len(parts) > len(names)


def _tidy(act: str, pattern: str) -> str:
    """A rule that could never match is refused, because a silent deny rule protects nothing."""
    rule, pattern = clip(f"{act}:{pattern}", 80), pattern.strip()
    if act not in get_args(Act):
        raise ValueError(f'rule "{rule}" has an unknown act. {suggest(act, get_args(Act))}')
    if not pattern or len(pattern) > MAX_RULE:
        raise ValueError(f'rule "{rule}" needs a pattern of 1 to {MAX_RULE} characters')
    if act in ("read", "write"):
        if pattern.startswith(("/", "~")) or ".." in pattern.split("/") or re.search(r"\\[\w*]", pattern):
            raise ValueError(f'rule "{rule}" needs a path inside the workspace, with forward slashes')
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        return "/".join([*parts, "**"] if pattern.endswith("/") or not parts else parts)
    if act == "net":
        if "/" in pattern:
            raise ValueError(f'rule "{rule}" needs a host, as in "net:*.python.org", not a URL')
        try:
            return _net_pattern(pattern)
        except ValueError as error:
            raise ValueError(f'rule "{rule}" needs a host or host:port, but {error}') from None
    return pattern


def _net_pattern(pattern: str) -> str:
    """Spell the pattern as targets are spelled."""
    host, colon, port = pattern.rpartition(":")
    if not colon or pattern.endswith("]") or (":" in host and not host.endswith("]")):
        host, colon, port = pattern, "", ""
    if colon and not re.fullmatch(r"[0-9]*\*[0-9*]*", port):
        if not re.fullmatch(r"[0-9]+", port) or not 0 < int(port) < 65536:
            raise ValueError("its port is not from 1 to 65535")
        port = str(int(port))
    if "*" not in host:
        return canonical_host(host) + colon + port
    host = ".".join(label if "*" in label else _ascii(label) for label in host.lower().rstrip(".").split("."))
    if not re.fullmatch(r"[a-z0-9_*-]+(\.[a-z0-9_*-]+)*|\[[0-9a-f:*]+\]?", host):
        raise ValueError("no host can match it")
    return host + colon + port


def canonical_host(host: str) -> str:
    """The one spelling of a host: lower case, IDNA, no final dot, IPv4 dotted and IPv6 in brackets."""
    if ":" in host:
        address = IPv6Address(host.removeprefix("[").removesuffix("]"))
        if address.scope_id:
            raise ValueError("an IPv6 address cannot have a zone")
        return str(address.ipv4_mapped or f"[{address}]")
    name = _ascii(host.lower()).removesuffix(".")
    labels = name.split(".")
    if len(name) > 253 or not all(re.fullmatch(r"[a-z0-9_-]{1,63}", label) for label in labels):
        raise ValueError(f"{clip(host, 80)!r} is not a host name")
    return _ipv4(labels) if re.fullmatch(r"[0-9]+|0x[0-9a-f]*", labels[-1]) else name


def _ascii(name: str) -> str:
    if name.isascii():
        return name
    import idna

    return idna.encode(name, uts46=True).decode()


def _ipv4(labels: list[str]) -> str:
    """As resolvers and browsers read it: decimal, octal or hex, with the last number filling the rest."""
    if len(labels) <= 4 and all(re.fullmatch(r"0x[0-9a-f]+|0[0-7]*|[1-9][0-9]*", label) for label in labels):
        *head, last = (int(label, 16 if "x" in label else 8 if label[0] == "0" else 10) for label in labels)
        if max(head, default=0) < 256 and last < 256 ** (4 - len(head)):
            return str(IPv4Address(bytes(head) + last.to_bytes(4 - len(head))))
    raise ValueError(f"{clip('.'.join(labels), 80)!r} is not an IPv4 address")


@lru_cache(maxsize=16384)
def _matcher(act: Act, pattern: str, widely: bool) -> Callable[[str], bool]:
    if act in ("read", "write"):
        if widely:
            return _wide_paths(pattern)
        paths = glob.compile(pattern, flags=_PATH_FLAGS)
        return lambda target: pattern in ("**", target) or paths.match(target)
    if act == "exec" and pattern.endswith(" *"):
        return lambda target: _stars(pattern, target) or _stars(pattern[:-2], target)
    if act == "net":
        # A pattern with no port is matched against the host alone, so "*80*" cannot match by a port.
        whole = ":" in pattern.rpartition("]")[2] and (not pattern.startswith("[") or "]" in pattern)
        return lambda target: _stars(pattern, target if whole else re.sub(r":[0-9]+$", "", target))
    return lambda target: _stars(pattern, target)


def _wide_paths(pattern: str) -> Callable[[str], bool]:
    """Brackets also match themselves, as in `app/[id]`, and an accent matches however it is composed."""
    pattern = unicodedata.normalize("NFC", pattern)
    stems = {stem.removesuffix("/**") for stem in (pattern, pattern.replace("[", "[[]"))}
    paths = glob.compile([*stems, *(f"{stem}/**" for stem in stems)], flags=_PATH_FLAGS | glob.IGNORECASE)
    return lambda target: pattern == "**" or paths.match(unicodedata.normalize("NFC", target))


def _stars(pattern: str, text: str) -> bool:
    """Match with `*` as the only wildcard, in linear time: brackets and `?` are common in commands."""
    first, *rest = pattern.split("*")
    if not rest:
        return text == pattern
    *middle, last = rest
    at, end = len(first), len(text) - len(last)
    if at > end or not text.startswith(first) or not text.endswith(last):
        return False
    for piece in middle:
        if (found := text.find(piece, at, end)) < 0:
            return False
        at = found + len(piece)
    return True
