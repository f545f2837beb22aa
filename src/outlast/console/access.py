"""Who is asking, and what they may see and do."""

import hmac
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Literal, Self

from pydantic import Field, IPvAnyNetwork, JsonValue, model_validator

from outlast.base.errors import InvalidInput, OutlastError
from outlast.base.records import InputModel
from outlast.base.text import digest
from outlast.core.protocol.inputs import Label

MIN_SECRET = 16
MAX_NAME = 200

Role = Literal["viewer", "approver"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]


class Refused(OutlastError):
    """A request that gets this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Grant(InputModel):
    """With `labels`, only the runs that have them all. `context` goes to each run that the holder starts."""

    role: Role
    labels: dict[Label, Label] = Field(default_factory=dict, max_length=50)
    context: JsonValue = None


@dataclass(frozen=True)
class Identity:
    name: str
    grant: Grant

    def sees(self, labels: Mapping[str, str]) -> bool:
        return self.grant.labels.items() <= labels.items()

    def narrow(self, labels: Mapping[str, str]) -> dict[str, str]:
        """These labels and the holder's own, which nothing replaces."""
        for key, value in self.grant.labels.items():
            if labels.get(key, value) != value:
                raise Refused(403, f'You are limited to runs labelled {key}={value}. Leave "{key}" out.')
        return {**labels, **self.grant.labels}

    def context(self, asked: JsonValue) -> JsonValue:
        """Tools trust the context to say whose data they may touch."""
        fixed = self.grant.context
        if not self.grant.labels and fixed is None:
            return asked
        if asked is not None and asked != fixed:
            raise Refused(403, 'You cannot choose the context of a run. Leave "context" out.')
        return fixed


class _Token(Grant):
    secret_env: str | None = Field(default=None, min_length=1)
    sha256: str | None = Field(default=None, pattern=r"^[0-9a-fA-F]{64}$")

    @model_validator(mode="after")
    def _has_one_secret(self) -> Self:
        if (self.secret_env is None) == (self.sha256 is None):
            raise ValueError('give either "secret_env" or "sha256"')
        return self


class Proxy(InputModel):
    """A server in front that signs people in. `others` is for the names that `users` lacks."""

    header: str = Field(pattern=r"^[A-Za-z0-9-]+$")
    addresses: tuple[IPvAnyNetwork, ...] = Field(min_length=1)
    users: dict[Name, Grant] = Field(default_factory=dict)
    others: Grant | None = None

    def identify(self, peer: str | None, names: Sequence[str]) -> Identity | None:
        if not peer or not any(ip_address(peer) in network for network in self.addresses) or not any(names):
            return None
        if len(names) > 1 or len(name := names[0]) > MAX_NAME or not name.isprintable():
            raise Refused(401, f"The proxy must send one {self.header} header, with a printable name.")
        if (grant := self.users.get(name, self.others)) is None:
            raise Refused(403, f'"{name}" has no role in this console. Ask whoever runs it for one.')
        return Identity(name, grant)


class _File(InputModel):
    tokens: dict[Name, _Token] = Field(default_factory=dict)
    proxy: Proxy | None = None


@dataclass(frozen=True)
class Access:
    """`tokens` is keyed by the SHA-256 of each secret. Only `named` access may listen beyond loopback."""

    tokens: Mapping[str, Identity]
    proxy: Proxy | None = None
    named: bool = True

    @classmethod
    def single(cls, secret: str, name: str) -> Self:
        return cls(
            {_digest_of(secret, "The console's token"): Identity(name, Grant(role="approver"))}, named=False
        )

    @classmethod
    def read(cls, text: str, source: str, environ: Mapping[str, str]) -> Self:
        """The access that a TOML file describes."""
        try:
            file = _File.parse(tomllib.loads(text), source)
        except tomllib.TOMLDecodeError as error:
            raise InvalidInput(f"{source} is not TOML: {error}.") from None
        if not file.tokens and not file.proxy:
            raise InvalidInput(f"{source} lets nobody in. Add a [tokens.NAME] or a [proxy] table.")
        tokens: dict[str, Identity] = {}
        for name, token in file.tokens.items():
            key = (token.sha256 or "").lower()
            if token.secret_env:
                what = f'The secret of token "{name}" in ${token.secret_env}'
                if len(secret := environ.get(token.secret_env, "").strip()) < MIN_SECRET:
                    raise InvalidInput(f"{what} is missing or short. Set {MIN_SECRET} characters or more.")
                key = _digest_of(secret, what)
            if key in tokens:
                raise InvalidInput(
                    f'Tokens "{tokens[key].name}" and "{name}" share a secret. Give each its own.'
                )
            tokens[key] = Identity(name, token)
        return cls(tokens, file.proxy)

    def bearer(self, authorization: str) -> Identity | None:
        scheme, _, secret = authorization.partition(" ")
        if scheme.lower() != "bearer" or not secret.strip():
            return None
        given = digest(secret.strip())
        found = [who for key, who in self.tokens.items() if hmac.compare_digest(key, given)]
        return found[0] if found else None


def _digest_of(secret: str, what: str) -> str:
    if not (secret.isascii() and secret.isprintable()):
        raise InvalidInput(f"{what} goes in an HTTP header. Use printable ASCII.")
    return digest(secret)
