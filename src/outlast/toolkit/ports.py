"""The ports through which runs are read and requests are answered, which no tool may reach."""

from contextlib import suppress
from itertools import pairwise
from pathlib import PurePath

import psutil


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
