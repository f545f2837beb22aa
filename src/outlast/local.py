"""A server, a worker and a store in one `async with`."""

from __future__ import annotations

import contextlib
import itertools
import sys
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .agent import Agent
    from .client import Runs
    from .store import Store


@contextlib.asynccontextmanager
async def local(
    *agents: Agent, store: Store | str | None = None, deps: Any = None, task_queue: str | None = None
) -> AsyncIterator[Runs]:
    """Serve the agents in this process, on the embedded server unless `TEMPORAL_*` names another.

    Runs that are unfinished at the end of the block go on when the same program next enters it.

    Args:
        task_queue: Unset: one that belongs to this program, in this folder, with these agents.
    """
    # `outlast.local` is this function, so the package imports this module at once. The rest can wait.
    from temporalio.worker import Worker

    from .client import Runs
    from .embedded import temporal_client
    from .plugin import OutlastPlugin

    plugin = OutlastPlugin(*agents, store=store, deps=deps)
    async with contextlib.AsyncExitStack() as stack:
        if plugin.store is not store:
            stack.callback(plugin.store.close)
        queue = task_queue or stack.enter_context(_own_queue(agents, await plugin.store.id()))
        client = await stack.enter_async_context(temporal_client())
        await stack.enter_async_context(Worker(client, task_queue=queue, plugins=[plugin]))
        stack.push_async_callback(plugin.settle)
        yield Runs(client, store=plugin.store, task_queue=queue, agents=agents)


@contextlib.contextmanager
def _own_queue(agents: tuple[Agent, ...], store_id: str) -> Iterator[str]:
    """The same name each time that the program runs, except for a second copy that runs beside it."""
    from filelock import FileLock, Timeout

    from .base.text import digest, scrub
    from .settings import home

    program = digest(store_id, scrub(f"{Path.cwd()} {sys.argv[:1]}"), *sorted(agent.name for agent in agents))
    for copy in itertools.count():
        name = f"outlast-local-{program[:16]}-{copy}"
        lock = FileLock(home() / "queues" / f"{name}.lock", thread_local=False)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            continue
        try:
            yield name
        finally:
            lock.release()
        return
