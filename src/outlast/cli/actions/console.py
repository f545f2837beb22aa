"""The work of `outlast console`."""

import asyncio
import os
import secrets
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import quote

from temporalio.client import Client

from outlast import embedded
from outlast.base.errors import InvalidInput
from outlast.base.extras import require
from outlast.base.text_files import read_text
from outlast.cli.execute import exit_at_once, on_interrupt
from outlast.cli.terminal import err, out
from outlast.store import Store, StoreUnavailable

_OPEN_SECONDS = 5


async def serve_console(
    host: str,
    port: int,
    user: str,
    *,
    tokens: Path | None,
    names: Sequence[str],
    task_queue: str,
    ui_url: str | None,
) -> None:
    require("console", "The console")
    from outlast.console import Access, Server, Temporal, create_app

    if not task_queue.strip():
        raise InvalidInput("The task queue's name is empty. Give one, or leave out --task-queue.")
    if ui_url and not ui_url.startswith(("http://", "https://")):
        raise InvalidInput("--temporal-ui takes an address that begins with http:// or https://.")
    fragment = ""
    if tokens:
        access = Access.read(read_text(tokens), str(tokens), os.environ)
    else:
        if not (token := os.environ.get("OUTLAST_CONSOLE_TOKEN", "").strip()):
            token = secrets.token_urlsafe(24)
            fragment = f"#token={quote(token)}"
        access = Access.single(token, user)

    def find_ui(client: Client) -> str | None:
        server = None if ui_url else embedded.server()
        ours = server and server.address == client.service_client.config.target_host
        return server.ui_url if server and ours else ui_url

    store = Store()
    temporal = Temporal(store, embedded.running_client, start=_start, find_ui=find_ui, task_queue=task_queue)
    server = Server(create_app(temporal, access, hosts=names), host, port, anywhere=access.named)
    await _open(store)
    await temporal.probe()
    on_interrupt(server.stop, lambda: exit_at_once("Stopped."))
    out.line(f"The console is at {server.url}/{fragment}")
    await server.run()


async def _open(store: Store) -> None:
    """A store that can never be used raises. A server that is down may come back, and the page says so."""
    try:
        async with asyncio.timeout(_OPEN_SECONDS if store.database.shared else None):
            await store.id()
    except (StoreUnavailable, TimeoutError) as error:
        if not store.database.shared:
            raise
        why = f": {' '.join(error.reason.split())}" if isinstance(error, StoreUnavailable) else "."
        err.line(("Warning: ", "yellow"), f"The console shows no runs until the store answers{why}")


async def _start() -> Client:
    async with embedded.temporal_client(keep=True) as client:
        return client
