"""Workers in real processes, and the ledger in which their tools leave a trace."""

import uuid
from pathlib import Path

from support.processes import WorkerProcess, eventually

SHOP = Path(__file__).with_name("shop.py")


class Deployment:
    def __init__(self, runs, address, folder):
        self.runs, self.address, self.folder = runs, address, folder
        (folder / "ledger").touch()

    async def worker(self, file=SHOP, *options, **env):
        env = {"TEMPORAL_ADDRESS": self.address, "SHOP_FOLDER": self.folder, **env}
        log = self.folder / f"{uuid.uuid4().hex}.log"
        worker = WorkerProcess(file, self.runs.task_queue, *options, env=env, log=log)
        await eventually(lambda: "Serving" in worker.output or not worker.alive, timeout=60)
        assert worker.alive, worker.output
        return worker

    def ledger(self, tool):
        """The idempotency key of each time that the tool ran."""
        lines = (line.split() for line in (self.folder / "ledger").read_text().splitlines())
        return [key for name, key in lines if name == tool]

    def hold(self):
        """Make tools wait after their effect and before they return."""
        (self.folder / "hold").touch()

    def release(self):
        (self.folder / "hold").unlink()
