"""Whether a request may be made, and to which addresses."""

import socket
from contextlib import suppress
from ipaddress import ip_address

import psutil

from outlast.base.errors import InvalidInput, ToolError
from outlast.core.policy.rules import Subject, canonical_host
from outlast.toolkit.addresses import Address, destination, is_public, literal
from outlast.toolkit.context import ToolContext
from outlast.toolkit.ports import own_ports
from outlast.toolkit.threads import call_function

from .targets import Target, parse

_TEMPORAL = "it is the Temporal server, through which requests are answered"
_OWN = "it is a port of a Temporal dev server or of Outlast's console, where runs can be read"
_HERE = [ip_address("127.0.0.1")]


def subject_of(ctx: ToolContext, target: Target) -> Subject:
    """The subject, as far as it is known without a look-up."""
    temporal = _temporal_on(ctx, target.port)
    barred = _TEMPORAL if temporal and temporal.host == target.host else None
    return target.subject.replace(barred=barred)


async def clear(ctx: ToolContext, target: Target) -> list[Address]:
    """Judge the name, then look it up, then judge every address. Connect to these and to no other."""
    subject = subject_of(ctx, target)
    _require(ctx, subject, target)
    addresses = await _addresses(target.host)
    if (temporal := _temporal_on(ctx, target.port)) and _overlap(addresses, await _addresses(temporal.host)):
        raise ToolError(f"Denied: {subject} is always denied: {_TEMPORAL}.")
    if _overlap(addresses, _HERE) and target.port in await call_function(own_ports):
        raise ToolError(f"Denied: {subject} is always denied: {_OWN}.")
    if not subject.guarded and not all(map(is_public, addresses)):
        guarded = "it resolves to an address that is not public"
        _require(ctx, subject.replace(guarded=guarded), target)
    for address in dict.fromkeys([*addresses, *map(destination, addresses)]):
        # The name is allowed, so its address needs no allow of its own; only a deny rule counts.
        place = Subject(act="net", target=f"{canonical_host(str(address))}:{target.port}")
        if rule := next((rule for rule in ctx.denied if rule.matches(place, widely=True)), None):
            raise ToolError(f'Denied: the rule "{rule}" denies {place}, which is where {target.host} leads.')
    return addresses


def _require(ctx: ToolContext, subject: Subject, target: Target) -> None:
    ruling = ctx.judge(subject)
    if ruling.effect == "ask":
        raise ToolError(f"It needs approval: {ruling.reason}. To ask for that, fetch {target.url} yourself.")
    if ruling.effect == "deny":
        raise ToolError(f"Denied: {ruling.reason}.")


def resolve(name: str) -> list[Address]:
    found = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(str(entry[4][0]).partition("%")[0]) for entry in found))


async def _addresses(host: str) -> list[Address]:
    if address := literal(host):
        return [address]
    try:
        addresses: list[Address] = await call_function(resolve, host)
    except OSError as error:
        raise ToolError(f'The host "{host}" could not be found: {error.strerror or error}.') from None
    return addresses


def _temporal_on(ctx: ToolContext, port: int) -> Target | None:
    """The Temporal server, if it listens on this port."""
    if not ctx.temporal_address:
        return None
    address = ctx.temporal_address
    try:
        temporal = parse(address if "://" in address else f"http://{address}")
    except InvalidInput:
        raise ToolError("Nothing can be fetched: the worker's Temporal address is not host:port.") from None
    return temporal if temporal.port == port else None


def _overlap(some: list[Address], others: list[Address]) -> bool:
    """All of this machine's addresses count as one, because a server may listen on all of them."""
    own: set[Address | None] = set()
    with suppress(OSError):
        own = {
            literal(one.address.partition("%")[0]) for nic in psutil.net_if_addrs().values() for one in nic
        }

    def places(addresses: list[Address]) -> set[Address | None]:
        ends = map(destination, addresses)
        return {None if end.is_loopback or end.is_unspecified or end in own else end for end in ends}

    return bool(places(some) & places(others))
