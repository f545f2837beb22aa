"""The worker processes of one task queue."""

import asyncio
from pathlib import Path

from support import WorkerProcess

AGENTS = Path(__file__).with_name("agents.py")


class Pool:
    """Like a service manager, it replaces a worker that exits by itself. `exits` gets what that printed."""

    def __init__(self, queue, size, folder, env, exits):
        self.queue, self._folder, self._env = queue, folder, {**env, "PYTHONPATH": AGENTS.parents[1]}
        self._exits, self._all = exits, []
        self.workers = [self._start() for _ in range(size)]

    def serving(self):
        return all(worker.alive and "Serving" in worker.output for worker in self.workers)

    def with_pid(self, pid):
        return next(worker for worker in self.workers if worker.pid == pid)

    def replace(self, worker, **env):
        """Start another in its place. It is for the caller to end the old one."""
        self.workers[self.workers.index(worker)] = self._start(**env)

    async def supervise(self):
        while True:
            await asyncio.sleep(0.1)
            for worker in [worker for worker in self.workers if not worker.alive]:
                # One that starts during an outage may refuse to.
                if "Serving" in worker.output:
                    self._exits.append(worker.output[-2000:])
                self.replace(worker)

    def close(self):
        for worker in self._all:
            worker.kill()

    def _start(self, **env):
        log = self._folder / f"worker-{self.queue}-{len(self._all)}.log"
        self._all.append(WorkerProcess(AGENTS, self.queue, env={**self._env, **env}, log=log))
        return self._all[-1]
