"""Where a request goes, with what credentials, and how they are kept out of errors."""

import base64
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote, urlsplit

from outlast.base.redaction import Redactor

from .protocol import ModelError
from .settings import ModelSettings, split_address
from .vendors import Vendor


def address_of(vendor: Vendor, base_url: str | None) -> str:
    return (base_url or os.environ.get(vendor.address_env, "")).strip() or vendor.address


@dataclass(frozen=True, slots=True, kw_only=True)
class Endpoint:
    """`shown` is the URL without credentials or query. `own` is true at the vendor's own address."""

    shown: str
    origin: str
    own: bool
    key_source: str
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    secrets: tuple[str, ...] = field(repr=False)

    def redact(self, text: str) -> str:
        return Redactor(self.secrets).error(text)


def locate(vendor: Vendor, settings: ModelSettings) -> Endpoint:
    """Read the address and the key as they are now. Any text in added headers or fields may be a secret."""
    extra, key_env = settings.headers, settings.api_key_env or vendor.key_env
    try:
        parts = split_address(address_of(vendor, settings.base_url))
    except ValueError as error:
        raise ModelError("bad_request", f"{vendor.address_env} is not valid: {error}.") from None
    usual = urlsplit(vendor.address)
    own = parts.hostname == usual.hostname
    signed_in = vendor.self_hosted or not extra.keys().isdisjoint(("authorization", "x-api-key"))
    required = (own and not signed_in) or settings.api_key_env is not None
    key = settings.api_key or _read_key(key_env, vendor, required=required)
    login, _, host = parts.netloc.rpartition("@")
    headers = vendor.wire.headers(key)
    secrets = [
        key,
        *(value for _, value in parse_qsl(parts.query)),
        *extra.values(),
        *texts_in(settings.body),
    ]
    secrets += (value.partition(" ")[2] for value in extra.values())  # The token in "Bearer token".
    if login:
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        token = base64.b64encode(f"{user}:{password}".encode()).decode()
        headers["authorization"] = f"Basic {token}"
        secrets += (login, password or user, token)
    # The vendors' own SDKs take these variables with no path.
    path = parts.path.rstrip("/") or (usual.path if own or vendor.self_hosted else "")
    shown = vendor.wire.url(f"{parts.scheme}://{host}{path}")
    return Endpoint(
        shown=shown,
        origin=f"{vendor.name}@{host}",
        own=own,
        key_source="the api_key of its settings" if settings.api_key else key_env,
        url=f"{shown}?{parts.query}" if parts.query else shown,
        headers={**headers, **extra},
        secrets=tuple(secrets),
    )


def texts_in(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from texts_in(inner)


def _read_key(variable: str, vendor: Vendor, *, required: bool) -> str:
    key = os.environ.get(variable, "").strip()
    if required and not key:
        raise ModelError(
            "auth", f"{variable} is not set. Set it to your {vendor.name} key where the worker runs."
        )
    if not (key.isascii() and key.isprintable()):
        raise ModelError(
            "auth", f"{variable} holds a line break or another character that no key has. Set it again."
        )
    return key
