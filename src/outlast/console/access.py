"""Who is asking, and what they may see and do."""

import hmac
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Annotated, Literal, Self, TypeVar

from pydantic import Field, IPvAnyNetwork, JsonValue, model_validator

from outlast.base.errors import InvalidInput, OutlastError
from outlast.base.records import InputModel
from outlast.base.text import digest
from outlast.core.policy.approvers import Names
from outlast.core.protocol.inputs import Label
from outlast.core.spending.budget import Budget

from .withholding import withhold

T = TypeVar("T")

MIN_SECRET = 16
MAX_NAME = 200
_ASK = 'Whoever runs the console can add it to your "{}".'

Role = Literal["viewer", "approver"]
Name = Annotated[str, Field(min_length=1, max_length=MAX_NAME)]


class Refused(OutlastError):
    """A request that gets this HTTP status."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Grant(InputModel):
    """What a token or a proxy's user may see and do.

    Attributes:
        roles: What the holder is, for requests that name their approvers.
        labels: Limit the holder to the runs that have them all.
        context, budget: Go to each run that the holder starts.
        agents: Those that the holder may start, resume and fork. Unset: none with `labels`, or else all.
        label_keys: The further labels that a limited holder may set.
    """

    role: Role
    roles: Names = ()
    labels: dict[Label, Label] = Field(default_factory=dict, max_length=50)
    context: JsonValue = None
    budget: Budget | None = None
    agents: tuple[Label, ...] | None = None
    label_keys: tuple[Label, ...] = ()


@dataclass(frozen=True)
class Identity:
    name: str
    grant: Grant
    signed_in_by: Literal["token", "proxy"] = "token"

    @property
    def limited(self) -> bool:
        return bool(self.grant.labels)

    @property
    def agents(self) -> tuple[str, ...] | None:
        """None stands for all."""
        return self.grant.agents or () if self.limited else self.grant.agents

    @property
    def sets_budget(self) -> bool:
        return not self.limited and self.grant.budget is None

    def told(self, record: T) -> T:
        """What the holder may read of it."""
        return withhold(record) if self.limited else record

    def sees(self, labels: Mapping[str, str]) -> bool:
        return self.grant.labels.items() <= labels.items()

    def narrow(self, labels: Mapping[str, str]) -> dict[str, str]:
        """These labels and the holder's own, which nothing replaces."""
        for key, value in self.grant.labels.items():
            if labels.get(key, value) != value:
                raise Refused(403, f'You are limited to runs labelled {key}={value}. Leave "{key}" out.')
        return {**labels, **self.grant.labels}

    def new_labels(self, asked: Mapping[str, str]) -> dict[str, str]:
        """A label shows a run to whoever is limited by it, so a limited holder sets only the listed keys."""
        for key in asked if self.limited else ():
            if key not in self.grant.labels and key not in self.grant.label_keys:
                raise Refused(403, f'You cannot set the label "{key}". {_ASK.format("label_keys")}')
        return self.narrow(asked)

    def budget(self, agent: str, asked: Budget | None) -> Budget | None:
        """The budget for a start, resume or fork of the agent, if the holder may run it at all."""
        if self.agents is not None and agent not in self.agents:
            raise Refused(403, f'You cannot run the agent "{agent}". {_ASK.format("agents")}')
        if asked is not None and not self.sets_budget:
            raise Refused(403, 'You cannot choose the budget of a run. Leave "budget" out.')
        return asked or self.grant.budget

    def context(self, asked: JsonValue) -> JsonValue:
        """Tools trust the context to say whose data they may touch."""
        fixed = self.grant.context
        if not self.limited and fixed is None:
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
        return Identity(name, grant, "proxy")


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
