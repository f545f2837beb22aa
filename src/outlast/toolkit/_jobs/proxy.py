"""The only way out of a sandbox that has a list of hosts: an HTTP proxy, served by the worker."""

import asyncio
import socket
import ssl
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import h11

from outlast.base.text import clip
from outlast.toolkit.addresses import Address, destination
from outlast.toolkit.ports import is_temporal

from .hosts import Host, canonical, is_private

# Each takes two of the worker's descriptors. More than these wait their turn.
_MAX_CONNECTIONS = 128
_MAX_REFUSALS = 5
_CONNECT_SECONDS = 15
_CHUNK = 65536
_TLS_HANDSHAKE = b"\x16"
_NOT_FORWARDED = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")


class _Refused(Exception):
    """Its text is for the model."""


class Proxy:
    """`refusals` gathers what it has refused, since few programs show the body of a proxy's reply."""

    def __init__(self, entries: Sequence[str], temporal_address: str | None) -> None:
        self.hosts = [Host.parse(entry) for entry in entries]
        self.refusals: list[str] = []
        self._listed, self._temporal_address = ", ".join(entries), temporal_address
        self._slots = asyncio.Semaphore(_MAX_CONNECTIONS)

    async def serve(self, listener: socket.socket, host: Host | None = None) -> None:
        """Serve until cancelled. With `host`, every connection goes straight to it."""
        listener.setblocking(False)
        async with asyncio.TaskGroup() as connections:
            while True:
                await self._slots.acquire()
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:
                    self._slots.release()
                    await asyncio.sleep(1)
                else:
                    connections.create_task(self._attend(client, host))

    async def _attend(self, client: socket.socket, host: Host | None) -> None:
        with client, ExitStack() as stack, suppress(OSError, ValueError, h11.ProtocolError):
            stack.callback(self._slots.release)
            try:
                if host:
                    await _relay(client, await self._connect(stack, host.name, host.port or 0), b"", None)
                else:
                    await self._forward(stack, client)
            except _Refused as refusal:
                if str(refusal) not in self.refusals and len(self.refusals) < _MAX_REFUSALS:
                    self.refusals.append(str(refusal))
                reply = f"HTTP/1.1 403 Refused by the sandbox\r\nConnection: close\r\n\r\n{refusal}\n"
                await asyncio.get_running_loop().sock_sendall(client, reply.encode())

    async def _forward(self, stack: ExitStack, client: socket.socket) -> None:
        loop, parser = asyncio.get_running_loop(), h11.Connection(h11.SERVER)
        while (request := parser.next_event()) is h11.NEED_DATA:
            parser.receive_data(await loop.sock_recv(client, _CHUNK))
        if not isinstance(request, h11.Request):
            return
        tunnel, rest = request.method == b"CONNECT", parser.trailing_data[0]
        url = urlsplit("//" * tunnel + request.target.decode())
        if not url.hostname or url.scheme != ("" if tunnel else "http"):
            raise _Refused("The sandbox's proxy takes only CONNECT and requests for http:// addresses.")
        name = canonical(url.hostname)
        server = await self._connect(stack, name, url.port or 80)
        if tunnel:
            await loop.sock_sendall(client, b"HTTP/1.1 200 Connected\r\n\r\n")
        else:
            target = (url.path or "/") + (f"?{url.query}" if url.query else "")
            headers = [(key, value) for key, value in request.headers if key not in _NOT_FORWARDED]
            headers += [(b"host", url.netloc.rpartition("@")[2].encode()), (b"connection", b"close")]
            head = h11.Request(method=request.method, target=target, headers=headers)
            rest = h11.Connection(h11.CLIENT).send(head) + rest
        await _relay(client, server, rest, name if tunnel else None)

    async def _connect(self, stack: ExitStack, name: str, port: int) -> socket.socket:
        """Connect to the very address that was checked, so that a second DNS answer changes nothing."""
        loop, where = asyncio.get_running_loop(), f"{clip(name, 253)}:{port}"
        if not (entries := [host for host in self.hosts if host.matches(name, port)]):
            raise _Refused(f"The sandbox refused {where}. It may reach only these hosts: {self._listed}.")
        try:
            addresses = await resolve(name, port)
        except OSError as error:
            raise _Refused(f"The sandbox could not find {where}: {error.strerror}.") from None
        for address in addresses:
            if not any(host.may_lead_to(address) for host in entries):
                how = f' For an internal host, the list must have "{where}".' * is_private(address)
                raise _Refused(f"The sandbox refused {where}, because its address is not public.{how}")
            if await asyncio.to_thread(is_temporal, destination(address), port, self._temporal_address):
                raise _Refused(f"The sandbox refused {where}, because it is Outlast's own.")
        for address in addresses:
            with suppress(OSError):
                server = stack.enter_context(
                    socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
                )
                server.setblocking(False)
                await asyncio.wait_for(loop.sock_connect(server, (str(address), port)), _CONNECT_SECONDS)
                return server
        raise _Refused(f"The sandbox may reach {where}, but it does not answer.")


async def resolve(name: str, port: int) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(name, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(each[4][0]) for each in found))


async def _relay(client: socket.socket, server: socket.socket, first: bytes, name: str | None) -> None:
    """Copy both ways until the server has finished. In a tunnel to `name`, TLS must ask for that name."""
    loop = asyncio.get_running_loop()

    async def copy(source: socket.socket, sink: socket.socket) -> None:
        while data := await loop.sock_recv(source, _CHUNK):
            await loop.sock_sendall(sink, data)
            # Neither call yields while its socket is ready.
            await asyncio.sleep(0)

    async def send() -> None:
        with suppress(OSError):
            await loop.sock_sendall(server, await _checked_hello(client, first, name) if name else first)
            await copy(client, server)
            server.shutdown(socket.SHUT_WR)

    sending, receiving = asyncio.create_task(send()), asyncio.create_task(copy(server, client))
    try:
        await (await asyncio.wait([sending, receiving], return_when=asyncio.FIRST_COMPLETED))[0].pop()
        await receiving
    finally:
        sending.cancel()
        receiving.cancel()
        await asyncio.gather(sending, receiving, return_exceptions=True)


async def _checked_hello(client: socket.socket, data: bytes, name: str) -> bytes:
    """The client's first bytes. Many sites can share an address, and TLS says which of them it wants."""
    loop, asked = asyncio.get_running_loop(), list[str | None]()
    data = data or await loop.sock_recv(client, _CHUNK)
    if not data.startswith(_TLS_HANDSHAKE):
        return data
    context, incoming = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.MemoryBIO()
    context.sni_callback = lambda _, wanted, __: asked.append(wanted)
    reader, more = context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True), data
    while more and len(data) <= _CHUNK:
        incoming.write(more)
        try:
            reader.do_handshake()
        except ssl.SSLWantReadError:
            data += (more := b"" if asked else await loop.sock_recv(client, _CHUNK))
        except ssl.SSLError:
            # It has no certificate, so it fails once it has read the name.
            break
    if not asked or canonical(asked[0] or name) != name:
        raise _Refused(f"The sandbox refused a connection to {name} that asked for another site.")
    return data
