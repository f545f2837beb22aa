"""A private network that several commands can join. It takes no process: open descriptors keep it."""

import asyncio
import os
import socket
import subprocess
import sys
from collections.abc import Sequence
from typing import Self

from outlast.base.errors import ToolError
from outlast.base.text import clip

from .proxy import Proxy

# This runs in the new namespaces. It hands them to the worker, with a listening socket for each port.
_HAND_OVER = """
import _socket, os, sys
kept, listeners = [os.open(f"/proc/self/ns/{kind}", os.O_RDONLY) for kind in ("user", "net")], []
for port in sys.argv[1:]:
    listeners.append(listener := _socket.socket())
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(1024)
    kept.append(listener.fileno())
rights = b"".join(each.to_bytes(4, sys.byteorder) for each in kept)
_socket.socket(fileno=0).sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, rights)])
"""
_PROXY_VARIABLES = ("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY")
_OWN = "localhost,127.0.0.1,::1"


class Loopback:
    """With `hosts`, it has a proxy to them. A listed port of the worker's loopback appears on this one."""

    def __init__(self, hosts: Sequence[str], temporal_address: str | None) -> None:
        self.proxy = Proxy(hosts, temporal_address)
        self.variables: dict[str, str] = {}
        self.namespaces: list[int] = []
        self._listeners: list[socket.socket] = []
        self._serving: list[asyncio.Task[None]] = []

    async def open(self, bubblewrap: str) -> Self:
        direct = {host.port: host for host in self.proxy.hosts if host.is_loopback}
        ports = [*direct, 0] if self.proxy.hosts else []
        # With no --dev, bubblewrap makes one user namespace, which owns the network.
        isolation = ["--unshare-user", "--unshare-net", "--die-with-parent", "--ro-bind", "/", "/"]
        python = [sys.executable, "-I", "-S", "-c", _HAND_OVER, *map(str, ports)]
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                words = [bubblewrap, *isolation, *python]
                done = await asyncio.to_thread(
                    lambda: subprocess.run(words, stdin=theirs.fileno(), capture_output=True, check=False)
                )
            if done.returncode:
                said = clip(done.stderr.decode(errors="replace").strip(), 300)
                raise ToolError(f"The sandbox's network could not be made: {said}")
            descriptors = socket.recv_fds(ours, 1, len(ports) + 2)[1]
        for descriptor in descriptors:
            os.set_inheritable(descriptor, False)
        self.namespaces = descriptors[:2]
        self._listeners = [socket.socket(fileno=each) for each in descriptors[2:]]
        for port, listener in zip(ports, self._listeners, strict=True):
            self._serving.append(asyncio.create_task(self.proxy.serve(listener, direct.get(port))))
        if ports:
            address = f"http://127.0.0.1:{self._listeners[-1].getsockname()[1]}"
            self.variables = {**dict.fromkeys(_PROXY_VARIABLES, address), "no_proxy": _OWN, "NO_PROXY": _OWN}
        return self

    def joining(self, nsenter: str) -> list[str]:
        """The words that run a program in it. The program must inherit `namespaces`."""
        user, net = (f"/proc/self/fd/{each}" for each in self.namespaces)
        return [nsenter, "--preserve-credentials", f"--user={user}", f"--net={net}", "--"]

    async def aclose(self) -> None:
        for task in self._serving:
            task.cancel()
        await asyncio.gather(*self._serving, return_exceptions=True)
        while self._listeners:
            self._listeners.pop().close()
        while self.namespaces:
            os.close(self.namespaces.pop())
