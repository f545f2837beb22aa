"""The entries of `Sandbox(network=[...])`, and the addresses that each may lead to."""

import re
from ipaddress import ip_address, ip_network
from typing import NamedTuple, Self

from outlast.base.text import clip
from outlast.toolkit.addresses import Address, destination, is_public, literal

_ENTRY = re.compile(r"((?:\*\.)?[a-z0-9_][a-z0-9_.-]{0,252}|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")
_WEB_PORTS = (80, 443)
_FIRST_FREE_PORT = 1024
_PRIVATE = tuple(
    map(ip_network, ("10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10", "fc00::/7"))
)
# The metadata services that are not link-local.
_METADATA = (ip_network("100.100.100.200/32"), ip_network("fd00:ec2::/32"), ip_network("fd20:ce::/32"))


def canonical(name: str) -> str:
    """One spelling for each name and address."""
    return str(literal(name) or name.lower().removesuffix("."))


class Host(NamedTuple):
    """With no port, it stands for those of HTTP and HTTPS."""

    name: str
    port: int | None

    @classmethod
    def parse(cls, entry: str) -> Self:
        found = _ENTRY.fullmatch(entry.lower())
        if not found or not 0 < int(found[2] or 1) < 65536 or (entry[0] == "[" and not literal(found[1])):
            raise ValueError(
                f'"{clip(entry.rpartition("@")[2], 80)}" is not a host. Write one as "packages.example.com", '
                '"*.example.com" or "packages.example.com:8443", with no scheme or path'
            )
        host = cls(canonical(found[1]), int(found[2]) if found[2] else None)
        if host.is_loopback and (host.port or 0) < _FIRST_FREE_PORT:
            raise ValueError(f'"{entry}" needs a port of {_FIRST_FREE_PORT} or above, as in "localhost:8080"')
        return host

    @property
    def is_loopback(self) -> bool:
        address = literal(self.name)
        return destination(address).is_loopback if address else self.name == "localhost"

    def matches(self, name: str, port: int) -> bool:
        wild = self.name.startswith("*.") and name.endswith(self.name[1:]) and not literal(name)
        return (wild or name == self.name) and port in ((self.port,) if self.port else _WEB_PORTS)

    def may_lead_to(self, address: Address) -> bool:
        """Whoever runs a name's DNS chooses its address, so only an exact entry opens a private one."""
        if is_public(address) or literal(self.name) == address:
            return True
        if self.is_loopback:
            return address in (ip_address("127.0.0.1"), ip_address("::1"))
        return self.port is not None and not self.name.startswith("*.") and is_private(address)


def is_private(address: Address) -> bool:
    """Whether it is an ordinary address of an internal network."""
    address = destination(address)
    return any(address in each for each in _PRIVATE) and not any(address in each for each in _METADATA)
