"""The ports through which runs are read and requests are answered, which no tool may reach."""

import socket
from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath
from urllib.parse import urlsplit

import psutil

from .addresses import Address


def own_ports() -> frozenset[int]:
    """Those of this machine's Temporal dev servers, whose web UI can signal too, and Outlast consoles."""
    ports = set()
    for pid in psutil.pids():
        with suppress(psutil.Error):
            words = (process := psutil.Process(pid)).cmdline()
            console = any((PurePath(a).name, b) == ("outlast", "console") for a, b in pairwise(words))
            if console or "start-dev" in words:
                sockets = process.net_connections("tcp")
                ports |= {socket.laddr.port for socket in sockets if socket.status == psutil.CONN_LISTEN}
    return frozenset(ports)


def temporal_ports(address: str | None) -> frozenset[int]:
    """The port of `address`, and Outlast's own on this machine."""
    return own_ports() | _split(address)[1]


def is_temporal(place: Address, port: int, address: str | None) -> bool:
    """Whether a connection there would reach the Temporal at `address`, or one of Outlast's own ports."""
    name, ports = _split(address)
    local = {each.address for card in psutil.net_if_addrs().values() for each in card}
    if place.is_loopback or place.is_unspecified or str(place) in local:
        return port in temporal_ports(address)
    try:
        return port in ports and any(str(place) == each[4][0] for each in socket.getaddrinfo(name, port))
    except OSError:
        return True


def _split(address: str | None) -> tuple[str | None, set[int]]:
    if not address:
        return None, set()
    url = urlsplit(address if "://" in address else f"//{address}")
    return url.hostname, {url.port} if url.port else {7233, 80, 443}
