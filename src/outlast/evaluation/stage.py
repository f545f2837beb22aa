"""Where new runs happen: a worker, a store and a Temporal server that nothing else knows of."""

import asyncio
import contextlib
import secrets
import tempfile
from collections.abc import AsyncIterator, Iterable
from datetime import timedelta
from pathlib import Path
from typing import Any

from temporalio.client import Client
from temporalio.worker import Worker

from outlast.agent import Agent
from outlast.client import Runs
from outlast.core.context.messages import Reply
from outlast.core.log import entries as e
from outlast.embedded import DevServer
from outlast.middleware import Middleware, ModelInvocation, Next
from outlast.plugin import OutlastPlugin
from outlast.store import Store

from .people import People
from .playback import Playback, Playbacks
from .recording import Recording
from .tools import OnlyStandIns

_DRAIN = timedelta(milliseconds=100)


class Stage(Middleware):
    """Plays recorded runs to copies of agents."""

    runs: Runs

    def __init__(self) -> None:
        self.playbacks = Playbacks()
        self._people: dict[str, People] = {}

    @contextlib.asynccontextmanager
    async def serving(
        self, copies: Iterable[Agent], deps: Any, *middleware: Middleware, address: str | None = None
    ) -> AsyncIterator[None]:
        """On a server of its own, unless `address` names a test's. No setting can lead elsewhere."""
        async with contextlib.AsyncExitStack() as stack:
            # Only its owner can open such a folder.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="outlast-eval-")))
            store = stack.enter_context(contextlib.closing(Store(f"sqlite:///{folder / 'store.db'}")))
            plugin = OutlastPlugin(
                *copies, store=store, deps=deps, middleware=[OnlyStandIns(), self, *middleware], exports=False
            )
            client = await Client.connect(address or await stack.enter_async_context(_server(folder)))
            queue = f"evaluation-{secrets.token_hex(8)}"
            await stack.enter_async_context(
                Worker(client, task_queue=queue, plugins=[plugin], graceful_shutdown_timeout=_DRAIN)
            )
            self.runs = Runs(client, store=store, task_queue=queue, via="evaluation")
            yield

    async def play(self, agent: str, recording: Recording) -> tuple[Playback, Recording]:
        """What was drawn from the record, and the new run."""
        run_id = f"eval-{secrets.token_hex(8)}"
        playback = self.playbacks[run_id] = Playback(recording, self.playbacks.keys_of_calls)
        people = self._people[run_id] = People(self.runs, agent, run_id, playback)
        await people.converse()
        del self.playbacks[run_id], self._people[run_id]
        return playback, await Recording.read(run_id, self.runs.store)

    async def claim(self, run_id: str) -> e.ModelCalled:
        """The entry of the model call that the run is making."""
        [claim] = await self.runs.store.last_entries(run_id, None, ["model_call"], 1)
        assert isinstance(claim, e.ModelCalled)
        return claim

    async def call_model(self, call: ModelInvocation, proceed: Next[ModelInvocation, Reply]) -> Reply:
        people = self._people.get(call.run_id)
        if people and self.playbacks[call.run_id].messages:
            await people.during(await self.claim(call.run_id))
        return await proceed(call)


@contextlib.asynccontextmanager
async def _server(folder: Path) -> AsyncIterator[str]:
    server = DevServer(folder / "temporal")
    starting = asyncio.ensure_future(asyncio.to_thread(server.start))
    try:
        yield (await asyncio.shield(starting)).address
    finally:
        # A server that is interrupted as it starts can be found only once it has started.
        await asyncio.wait([starting])
        server.kill()
