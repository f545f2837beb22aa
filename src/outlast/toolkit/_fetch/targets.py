"""From a URL to what the policy judges. Nothing here looks a name up: a look-up carries data out."""

import re
from dataclasses import dataclass

import httpx

from outlast.base.errors import InvalidInput
from outlast.base.text import clip
from outlast.core.policy.rules import Subject, canonical_host
from outlast.toolkit.addresses import is_public, literal

MAX_URL = 8192

_PORTS = {"http": 80, "https": 443}
_DOTTED = re.compile(r"(?<=://)[0-9.]+(?=[:/?#]|$)")


@dataclass(frozen=True, slots=True)
class Target:
    """`url` is the one to request, and holds the same canonical `host` that is judged."""

    url: httpx.URL
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def subject(self) -> Subject:
        guarded = None
        if f".{self.host}".endswith(".localhost"):
            guarded = "it is this machine"
        elif (address := literal(self.host)) and not is_public(address):
            guarded = "it is not a public address"
        return Subject(act="net", target=str(self), guarded=guarded)


def parse(text: str) -> Target:
    try:
        return _parse(text.strip())
    except (ValueError, httpx.InvalidURL) as error:
        raise InvalidInput(
            f"The URL {clip(text, 200)!r} cannot be fetched: {clip(str(error), 300)}."
        ) from None


def _parse(text: str) -> Target:
    if len(text) > MAX_URL:
        raise ValueError(f"it is longer than {MAX_URL:,} characters")
    # httpx takes every other spelling of an IPv4 address, but not four numbers with leading zeros.
    if dotted := _DOTTED.match(text, text.find("://") + 3):
        text = text[: dotted.start()] + canonical_host(dotted[0]) + text[dotted.end() :]
    url = httpx.URL(text)
    if url.scheme not in _PORTS or not url.raw_host:
        raise ValueError("it must start with http:// or https:// and a host")
    if url.userinfo:
        raise ValueError("it holds a user name or password, which fetch does not send")
    port = _PORTS[url.scheme] if url.port is None else url.port
    if not 0 < port < 65536:
        raise ValueError("its port must be from 1 to 65535")
    host = canonical_host(url.raw_host.decode("ascii"))
    return Target(url.copy_with(host=host.strip("[]"), fragment=None), host, port)


def net_subject(url_or_host: str) -> Subject:
    """What `fetch` has judged for a URL, a `host:port` or a host, which stands for port 443."""
    text = url_or_host.strip()
    if text.count(":") > 1 and "[" not in text and literal(text):
        text = f"[{text}]"
    return parse(text if "://" in text else f"https://{text}").subject
