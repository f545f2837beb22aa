"""The servers, workers and people of a campaign, as a fault sees them."""

import asyncio
import contextlib
import inspect
import itertools

from temporalio.client import Client

from chaos.holds import Hold
from chaos.model import Model
from chaos.notes import Notes
from chaos.people import DOWN, People, insist
from chaos.receiver import receiver
from chaos.workers import Pool
from outlast import Runs
from outlast.base.errors import RunEnded, RunNotFound
from outlast.embedded import DevServer
from support import call
from support.postgres import Cluster

ROLLOVER_EVENTS = 40


async def until(function):
    """Wait for a true value, through outages and while a run is not on record. The caller bounds it."""
    while True:
        with contextlib.suppress(RunNotFound, *DOWN):
            value = function()
            if value := await value if inspect.isawaitable(value) else value:
                return value
        await asyncio.sleep(0.2)


class System(contextlib.AsyncExitStack):
    """The `shared` workers serve most runs, and are killed and frozen. The `steady` one never is."""

    def __init__(self, seed, folder, plant):
        super().__init__()
        self.seed, self.folder, self.notes, self._plant = seed, folder, Notes(), plant
        self._numbers, self._results = itertools.count(), {}
        self.one_worker_at_a_time = asyncio.Lock()

    async def start_servers(self):
        (self.folder / "ledger").touch()
        (self.folder / "holds").mkdir()
        self.cluster, self.model = self.enter_context(Cluster()), self.enter_context(Model(self.seed))
        self.temporal = DevServer(self.folder / "temporal")
        self.callback(self.temporal.kill)
        self.temporal.start()
        self._env = {
            **self.model.env,
            **await self.enter_async_context(receiver(self.notes.notifications)),
            "CHAOS_FOLDER": self.folder,
            "CHAOS_PLANT": self._plant,
            "OUTLAST_HOME": self.folder,
            "OUTLAST_ROLLOVER_EVENTS": ROLLOVER_EVENTS,
            "OUTLAST_STORE": self.cluster.url,
            "TEMPORAL_ADDRESS": self.temporal.address,
        }
        self.runs = Runs(await Client.connect(self.temporal.address), store=self.cluster.url)
        self.store, self.people = self.runs.store, People(self.seed, self.runs, self.folder, self.notes)
        self.callback(self.store.close)
        self.exits = []
        self.shared = await self.enter_async_context(self.pool("outlast", size=2))
        self.steady = await self.enter_async_context(self.pool("steady"))
        self.callback(lambda: [task.cancel() for task in self._results.values()])
        async with asyncio.timeout(90):
            await until(lambda: self.shared.serving() and self.steady.serving())

    @contextlib.asynccontextmanager
    async def pool(self, queue, size=1, exits=None):
        """A worker that exits by itself is a problem, unless the caller has a list for `exits`."""
        pool = Pool(queue, size, self.folder, self._env, self.exits if exits is None else exits)
        supervisor = asyncio.create_task(pool.supervise())
        try:
            yield pool
        finally:
            supervisor.cancel()
            pool.close()

    def name(self, word):
        return f"{word}{next(self._numbers)}"

    def runs_on(self, pool):
        return Runs(self.runs.client, store=self.store, task_queue=pool.queue)

    async def start(self, task, *turns, agent="clerk", pool=None):
        """Start a run whose model makes these calls. A turn is one call, or a list of them."""
        self.model.scripts[task.split()[0]] = [each if isinstance(each, list) else [each] for each in turns]
        return self.follow(await self.people.start(self.runs_on(pool or self.shared), agent, task))

    def follow(self, run):
        self._results[run.id] = asyncio.create_task(self.people.await_result(run))
        return run

    async def hold(self, tool, pool=None):
        """A new run and its hold, once its one call is at work. A payment has been made by then."""
        task = self.name(tool)
        hold = Hold(self.folder, f"{task}.{tool}").set()
        run = await self.start(task, call(tool, label=hold.label), pool=pool)
        await until(hold.pids)
        return run, hold

    async def ended(self, *runs):
        """Wait for the runs to end, and for the webhook to hear of it."""
        await asyncio.wait([self._results[run.id] for run in runs])
        await until(lambda: self.notes.all_notified(run.id for run in runs))

    async def all_ended(self):
        await until(lambda: len(self.notes.results) == len(self.notes.started))
        await until(lambda: self.notes.all_notified(self.notes.started))

    async def entries(self, run_id, *kinds):
        return await insist(lambda: self.store.entries(run_id, kinds=kinds))

    async def reaches(self, run_id, state):
        """The run's line in the list, once it is in this state or has ended."""

        async def there():
            info = await self.store.info(run_id)
            return info.state in (state, "ended") and info

        return await until(there)

    async def wake(self, run, reason=None):
        """Once more if an outage hid whether the first was taken, unless the run has ended since."""

        async def send():
            with contextlib.suppress(RunEnded):
                await run.wake(reason=reason)

        await insist(send)
