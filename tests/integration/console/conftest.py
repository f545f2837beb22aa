"""A real console on loopback, over the store and task queue that the `serve` fixture's worker uses."""

import asyncio
import contextlib
from dataclasses import dataclass

import httpx
import pytest

from integration.console.browser import browse
from outlast import Store
from outlast.console import Access, Server, Temporal, create_app

TOKENS = """
[tokens]
ana = { role = "approver", secret_env = "approver", roles = ["finance"] }
ben = { role = "approver", secret_env = "second_approver", roles = ["finance"] }
vic = { role = "viewer", secret_env = "viewer" }
globex = { role = "approver", secret_env = "globex", labels = { tenant = "globex" } }

[tokens.acme]
role = "approver"
secret_env = "acme"
labels = { tenant = "acme" }
context = { tenant = "acme" }
agents = ["clerk"]
label_keys = ["kind"]
budget = { turns = 7 }
"""


@dataclass
class Console:
    """The approver is "ana", the second "ben", and the viewer "vic". Tenants have `tenant=NAME`.

    Both approvers are in finance. Of the tenants, only acme may run an agent.
    """

    url: str
    store: Store
    stack: contextlib.AsyncExitStack
    approver: str = "token-of-the-approver"
    second_approver: str = "token-of-the-second-approver"
    viewer: str = "token-of-the-viewer"
    acme: str = "token-of-tenant-acme"
    globex: str = "token-of-tenant-globex"

    def http(self, token=None):
        """An HTTP client that sends the token."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = httpx.AsyncClient(
            base_url=self.url, headers=headers, trust_env=False, verify=False, timeout=30
        )
        self.stack.push_async_callback(client.aclose)
        return client


@pytest.fixture
async def open_console(client, task_queue, store_url, monkeypatch):
    """`await open_console(toml, find=, hosts=)` starts one. `find` gives its Temporal client, or None."""

    # A busy machine must not pass for a frozen store.
    monkeypatch.setattr("outlast.console.watchdog._PING_SECONDS", 60)

    async def find_client():
        return client

    async with contextlib.AsyncExitStack() as stack:

        async def start(tokens=TOKENS, *, find=find_client, hosts=()):
            store = Store(store_url)
            console = Console("", store, stack)
            stack.callback(store.close)
            temporal = Temporal(store, find, task_queue=task_queue, find_ui=lambda _: "http://localhost:8233")
            server = Server(
                create_app(temporal, Access.read(tokens, "tokens.toml", vars(console)), hosts=hosts)
            )
            stack.push_async_callback(asyncio.wait_for, asyncio.create_task(server.run()), 20)
            stack.callback(server.stop)
            console.url = server.url
            return console

        yield start


@pytest.fixture
async def console(serve, open_console):
    """Use it with `runs = await serve(agent)`."""
    return await open_console()


@pytest.fixture
async def browser(console):
    async with browse(console.url) as browser:
        yield browser
