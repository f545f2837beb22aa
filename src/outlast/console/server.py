"""Serving the application on a socket."""

import contextlib
import socket
from collections.abc import Iterator
from ipaddress import ip_address

import uvicorn
from starlette.types import ASGIApp

from outlast.base.errors import InvalidInput


class _Uvicorn(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are the caller's."""
        yield


class Server:
    """Listens from the moment it is made, on loopback alone unless `anywhere`. `run` answers until `stop`."""

    def __init__(
        self, app: ASGIApp, host: str = "127.0.0.1", port: int = 0, *, anywhere: bool = False
    ) -> None:
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            if not anywhere and not ip_address(address[0]).is_loopback:
                raise InvalidInput(
                    f"Other machines could reach the console at {host}, and one shared token names nobody. "
                    "Give named tokens or a trusted proxy with --tokens, or leave out --host."
                )
            self._socket = socket.create_server(address, family=family)
        except (OSError, UnicodeError) as error:
            raise InvalidInput(
                f'Cannot listen on "{host}", port {port}: {error}. Choose another --host or --port.'
            ) from None
        # Accepted sockets inherit it. Without it, each answer waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        bound, port, *_ = self._socket.getsockname()
        shown = "localhost" if ip_address(bound).is_unspecified else f"[{bound}]" if ":" in bound else bound
        self.url = f"http://{shown}:{port}"
        config = uvicorn.Config(
            app,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            # A trusted proxy is known by the peer's address, which no header may replace.
            proxy_headers=False,
            timeout_graceful_shutdown=10,
        )
        self._server = _Uvicorn(config)

    async def run(self) -> None:
        with self._socket:
            await self._server.serve([self._socket])

    def stop(self) -> None:
        self._server.should_exit = True
        # A stream of events lasts as long as its run, so it is cut and not waited for.
        for connection in list(self._server.server_state.connections):
            connection.transport.close()
