"""The processes of a campaign, and what is done to them."""

import asyncio
import random
import time
from collections import Counter
from pathlib import Path

from support import WorkerProcess

AGENTS = Path(__file__).with_name("agents.py")
KINDS = ("kill", "freeze", "temporal", "database", "stream")
WEIGHTS = (3, 4, 1, 2, 5)


class Faults:
    """Faults overlap, but each process suffers one at a time. Only those that land are counted."""

    def __init__(self, seed, folder, temporal, cluster, model, env):
        self._rng = random.Random(f"{seed} faults")
        self._folder, self._temporal, self._cluster, self._model = folder, temporal, cluster, model
        self._env = {**env, "TEMPORAL_ADDRESS": temporal.address, "OUTLAST_STORE": cluster.url}
        self._busy, self._started, self._done = set(), 0, Counter()
        self.thaws, self.exits = [], []
        self._workers = [self._worker(), self._worker()]

    @property
    def counts(self):
        return self._done + Counter(stream=self._model.broken)

    @property
    def serving(self):
        return [n for n, worker in enumerate(self._workers) if "Serving" in worker.output]

    async def inflict(self, enough):
        """One of each kind comes first, so that a short campaign has them all."""
        first = self._rng.sample(KINDS, len(KINDS))
        async with asyncio.TaskGroup() as group:
            while first or not enough():
                await asyncio.sleep(self._rng.uniform(0.5, 2))
                kind = first.pop() if first else self._rng.choices(KINDS, WEIGHTS)[0]
                targets = self.serving if kind in ("kill", "freeze") else [kind]
                if free := [each for each in targets if each not in self._busy]:
                    self._busy.add(target := self._rng.choice(free))
                    group.create_task(self._suffer(kind, target, self._rng.random()))
                elif not self._done[kind]:
                    first.insert(0, kind)

    async def supervise(self):
        """Start a worker again when it exits by itself, as a service manager would."""
        while True:
            await asyncio.sleep(0.5)
            for n, worker in enumerate(self._workers):
                if not worker.alive:
                    if "Serving" in worker.output:
                        self.exits.append(worker.output[-2000:])
                    self._workers[n] = self._worker()

    def close(self):
        for worker in self._workers:
            worker.kill()

    async def _suffer(self, kind, target, luck):
        match kind:
            case "kill":
                self._workers[target].kill()
                self._workers[target] = self._worker()
            case "freeze":
                # One in four outlasts the heartbeat and the database's patience.
                (worker := self._workers[target]).freeze()
                await asyncio.sleep(13 if luck < 0.25 else 3 * luck)
                worker.thaw()
                self.thaws.append(time.time())
            case "temporal":
                await asyncio.to_thread(self._temporal.kill)
                await asyncio.to_thread(self._temporal.start)
            case "database":
                await asyncio.to_thread(self._cluster.stop, crash=luck < 0.5)
                await asyncio.sleep(luck)
                await asyncio.to_thread(self._cluster.start)
        if kind == "stream":
            self._model.to_break += 1
        else:
            self._done[kind] += 1
        self._busy.remove(target)

    def _worker(self):
        self._started += 1
        return WorkerProcess(
            AGENTS, "outlast", env=self._env, log=self._folder / f"worker-{self._started}.log"
        )
