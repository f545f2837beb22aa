"""What kind of place an IP address is. Nothing here touches the network."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

_GLOBAL_V6 = ip_network("2000::/3")
_NAT64 = ip_network("64:ff9b::/96")
# Some versions of Python call these global. The last is Azure's service address for its own machines.
_SPECIAL = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "3fff::/20", "168.63.129.16/32")))


def literal(host: str) -> Address | None:
    """The address that a canonical host spells, unless it is a name."""
    try:
        return ip_address(host.strip("[]"))
    except ValueError:
        return None


def destination(address: Address) -> Address:
    """The IPv4 address inside a mapped, NAT64 or 6to4 address, which is where its packets end up."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    """Whether it is a global unicast address."""
    address = destination(address)
    return (
        address.is_global
        and not address.is_multicast
        and (address.version == 4 or address in _GLOBAL_V6)
        and not any(address in network for network in _SPECIAL)
    )
