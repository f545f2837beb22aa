import os

import pytest

from integration.models.loopback import WIRES, Loopback, saying
from support import ModelServer


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
async def server():
    async with Loopback() as server:
        yield server


@pytest.fixture
def vendor():
    """A server that refuses what the vendors refuse."""
    with ModelServer() as vendor:
        yield vendor


@pytest.fixture
def send(server):
    async def send(wire, prompt, **settings):
        server.answer(saying(wire, "x"))
        await server.ask(wire, prompt, **settings)
        return server.requests[-1]

    return send


@pytest.fixture(params=WIRES)
def wire(request):
    return request.param
