"""A turn on PostgreSQL, with the store and Temporal near and then 2 ms away."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import pairwise
from queue import SimpleQueue
from statistics import median

import sqlalchemy as sa

from outlast import Runs
from support.postgres import Cluster

from .figures import Figure, duration
from .model import reading
from .rig import Rig, Sizes, fresh_rig

_TURNS = 50
_DELAY_SECONDS = 0.002


@dataclass
class _Relay:
    """It holds back what clients send. A trip is a client's first bytes since it was last answered."""

    port: int
    trips: int = 0


async def measure(sizes: Sizes) -> list[Figure]:
    with Cluster() as cluster:
        url = sa.make_url(cluster.url)
        async with fresh_rig() as plain:
            runs = Runs(plain.runs.client, store=cluster.url)
            rig = replace(plain, runs=runs, env={**plain.env, "OUTLAST_STORE": cluster.url})
            async with rig.warm_worker():
                near = await _turn(rig, sizes)
        # A server of its own, so that no task goes to the first worker's open polls.
        async with fresh_rig() as plain:
            temporal_port = int(plain.env["TEMPORAL_ADDRESS"].rpartition(":")[2])
            with _relay(url.port or 0) as store, _relay(temporal_port) as temporal:
                far = {
                    "OUTLAST_STORE": url.set(port=store.port).render_as_string(hide_password=False),
                    "TEMPORAL_ADDRESS": f"127.0.0.1:{temporal.port}",
                }
                rig = replace(plain, runs=Runs(plain.runs.client, store=runs.store))
                async with rig.warm_worker(**far):
                    before = store.trips
                    away = await _turn(rig, sizes)
                    trips = (store.trips - before) / (sizes.repeats * _TURNS)
        runs.store.close()
    return [
        Figure("A turn on PostgreSQL", duration(near)),
        Figure("The same, with 2 ms added to the store and to Temporal", duration(away)),
        Figure(
            "Round trips to the store, over turns. With starts, ends and 20 looks a second", f"{trips:.1f}"
        ),
    ]


async def _turn(rig: Rig, sizes: Sizes) -> float:
    scripts = [rig.model.script(*reading(_TURNS)) for _ in range(sizes.repeats)]
    for script in scripts:
        await rig.play(script)
    return median(later - earlier for script in scripts for earlier, later in pairwise(script.arrivals))


@contextmanager
def _relay(port: int) -> Iterator[_Relay]:
    """On threads, since an event loop's timers are too coarse."""

    def accept() -> None:
        with suppress(OSError):
            while True:
                _join(relay, listener.accept()[0], socket.create_connection(("127.0.0.1", port)))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = _Relay(listener.getsockname()[1])
        threading.Thread(target=accept, daemon=True).start()
        yield relay
        listener.shutdown(socket.SHUT_RDWR)


def _join(relay: _Relay, client: socket.socket, server: socket.socket) -> None:
    held, answered = SimpleQueue[tuple[float, bytes]](), threading.Event()

    def take() -> None:
        with suppress(OSError):
            while data := client.recv(2**16):
                relay.trips += answered.is_set()
                answered.clear()
                held.put((time.perf_counter() + _DELAY_SECONDS, data))
        held.put((0, b""))

    def pass_on() -> None:
        with suppress(OSError):
            for due, data in iter(held.get, (0, b"")):
                time.sleep(max(due - time.perf_counter(), 0))
                server.sendall(data)
            server.shutdown(socket.SHUT_RDWR)

    def answer() -> None:
        with suppress(OSError), client, server:
            while data := server.recv(2**16):
                answered.set()
                client.sendall(data)

    for each in (client, server):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for work in (take, pass_on, answer):
        threading.Thread(target=work, daemon=True).start()
